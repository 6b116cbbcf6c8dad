"""A model sorts failures by their causes, for `triage` and for the climb."""
