"""Probing: what each layer of a frozen model knows."""
