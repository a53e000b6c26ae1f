"""Hugging Face's folders, read and written. Each family has a file, and `families.py` lists them."""
