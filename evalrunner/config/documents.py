from evalrunner.documents import IN_MEMORY

__all__ = ["IN_MEMORY"]
