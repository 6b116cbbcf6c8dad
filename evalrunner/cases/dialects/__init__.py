"""The conversation formats of other libraries, read into Anthropic's. `cases.messages` is the way in.

Each message and each block is recognised by its own shape, since real transcripts mix formats. What is not recognised
is kept, so that a grader can refuse it.
"""
