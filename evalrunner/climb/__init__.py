"""Improves an app without fooling its owner."""
