"""Making an eval and keeping it current: init, build, review, cases and import.

Nothing is re-exported, because `check` reads approvals and must start quickly.
"""
