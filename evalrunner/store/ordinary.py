"""Words that are common as settings, or that stored rows are made of. Hiding one would garble a run."""

_SETTINGS = """
anthropic application database debugging description development disabled document documents embedding embeddings
external internal localhost 127.0.0.1 markdown messages openrouter postgres postgresql production products
security standard warnings
"""
_STORED = """
assistant baseline both_bad contains end_turn improved incomplete maximize max_tokens max_turns minimize pairwise
recorded rejected reverted synthetic thinking tool_calls tool_result tool_use truncated undecided
"""
_WORDS = frozenset((_SETTINGS + _STORED).split())


def is_ordinary(value: str) -> bool:
    return value.lower() in _WORDS
