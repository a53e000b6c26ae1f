"""`tfm serve`: a model behind HTTP."""
