"""Train image models from few labels or bad labels.

`__init__.pyi` lists the public names. Each is imported on first use, so that importing the package
loads neither NumPy nor JAX.
"""

import lazy_loader

__version__ = "0.5.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
