"""Making an eval and keeping it current.

init    files, skill
build   guided/
review  case_review, decisions, approvals; answer_review
cases   promoting, case_edits
check   checking, approvals

Nothing is re-exported, because `check` reads approvals and must start quickly.
"""
