from evalrunner.project.environment import expand_variables, read_env_file, read_environment, variable_names

__all__ = ["expand_variables", "read_env_file", "read_environment", "variable_names"]
