"""Shadow removal. `pipeline.py` applies the methods of `gain/` and `diffusion/` to images at their full size."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
