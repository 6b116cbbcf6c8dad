"""Making an eval and keeping it current.

init    scaffolding
build   guided/
review  case_review, decisions, approvals; answer_review
cases   promoting, case_edits
check   checking, approvals, auditing

Nothing is re-exported, because `check` reads approvals and must start quickly.
"""
