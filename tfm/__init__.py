"""The Transformer and BERT in JAX and Flax. The names in `__init__.pyi` are public, and nothing else is."""

import lazy_loader

__version__ = "0.2.0"

# Each is imported on first use, because JAX takes seconds to import and `tfm --help` does not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
