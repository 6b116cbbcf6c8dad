"""Pages, Markdown, JUnit, CSV and terminal tables, from stored files only.

Nothing is re-exported, because every command imports `text`, and `--help` must start quickly.
"""
