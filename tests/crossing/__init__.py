"""Crosses evalrunner's features in pairs, and holds each combination to a plain run and to the server's bill.

combinations.py chooses the combinations, projects.py writes an eval for one, server.py answers and bills its model
calls, and checks.py runs it. `python -m benchmarks.crossings` runs many seeds.
"""
