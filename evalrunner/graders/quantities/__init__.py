"""Quantities as people and models write them. Each is read whole or not at all.

The patterns of `finding` take a while to compile, so it is imported only where a number is read.
"""
