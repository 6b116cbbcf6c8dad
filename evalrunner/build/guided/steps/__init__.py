"""The steps of `build`, a module each."""
