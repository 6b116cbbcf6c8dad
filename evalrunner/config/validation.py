from evalrunner.documents.validation import BOUNDS

__all__ = ["BOUNDS"]
