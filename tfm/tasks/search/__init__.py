"""Searching a corpus: to score a model on it, and to find hard negatives in it."""
