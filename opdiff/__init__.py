"""Find out why a PaddlePaddle and a PyTorch operator differ, and which one is right.

The public names are listed in `__init__.pyi`. Each is imported on first use, because workers
load this package with numpy alone.
"""

import lazy_loader

from opdiff.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
