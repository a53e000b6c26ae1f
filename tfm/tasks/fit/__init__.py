"""A user's own loss, which `tfm.fit` trains."""
