WORD = "friendly"
