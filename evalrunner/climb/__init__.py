"""Improves an app one patch at a time, and tests the result on held-out cases. Start at session.py and loop.py."""
