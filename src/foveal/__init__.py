"""Search, point at, caption and question your own images, region by region, on your own machine."""

import lazy_loader

__version__ = "0.5.0"

# The public names are in __init__.pyi. Each is imported at its first use, so that `import foveal` loads nothing else.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
