"""The mathematics, in plain `jnp` and Flax. Start at `attention.py`, then read `block.py` and `stack.py`."""
