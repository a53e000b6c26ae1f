"""What `tfm.load` returns: text in, results out. `model.py` is their base, and `batching.py` feeds them."""
