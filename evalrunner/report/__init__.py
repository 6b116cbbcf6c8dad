"""Pages, Markdown, JUnit, CSV and terminal tables, from stored files only."""
