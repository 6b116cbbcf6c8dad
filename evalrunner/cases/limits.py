"""How much input is read. Each limit is well above real use; docs/cases.md states them."""

MB = 1_000_000
MAX_FILE_BYTES = 500 * MB
MAX_YAML_BYTES = 50 * MB  # YAML takes some fifty times its size in memory
MAX_TEXT_BYTES = 20 * MB  # a prompt, a schema, an env file
MAX_DEPTH = 64
MAX_ALIAS_VALUES = 1_000_000  # that aliases add to one document
MAX_WORKBOOK_BYTES = 500 * MB  # unpacked
MAX_WORKBOOK_CELLS = 20_000_000  # from A1 to a sheet's farthest cell
