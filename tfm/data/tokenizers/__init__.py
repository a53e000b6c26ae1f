"""Text to ids. `protocol.py` says what a tokenizer does, and each other file is a kind of one."""
