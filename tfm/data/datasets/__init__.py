"""Ids to batches: the token store, packing, masking and windows."""
