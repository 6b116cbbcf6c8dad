"""Making an eval and keeping it current.

init    scaffolding
build   guided/
import  promptfoo/
review  case_review, corrections, decisions, approvals; answer_review
cases   promoting, case_edits
check   approvals, auditing

Nothing is re-exported, because `check` reads approvals and must start quickly.
"""
