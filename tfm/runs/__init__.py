"""A run: its spec, its folder and checkpoints, and how it is launched, resumed and compared."""
