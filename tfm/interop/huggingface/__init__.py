"""Hugging Face's folders, read and written. Each family has a file, and `folders.py` lists them."""
