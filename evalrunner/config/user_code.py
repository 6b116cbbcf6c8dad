from evalrunner.project.user_code import (
    ColumnsRead,
    code_reads_vars,
    columns_in_function,
    command_files,
    function_files,
    own_files,
    read_by_code,
    read_by_command,
    read_by_function,
)

__all__ = [
    "ColumnsRead",
    "code_reads_vars",
    "columns_in_function",
    "command_files",
    "function_files",
    "own_files",
    "read_by_code",
    "read_by_command",
    "read_by_function",
]
