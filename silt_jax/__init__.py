"""Shadow detection from noisy labels, and shadow removal, in JAX.

`__init__.pyi` lists the public names. They are imported lazily, so the array functions load neither TFDS nor Orbax.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
