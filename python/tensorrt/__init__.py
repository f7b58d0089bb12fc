"""Ingot under the name `tensorrt`, for libraries that import that themselves. This is not NVIDIA's package."""

from ingotrt import *  # noqa: F403
from ingotrt import __version__ as __version__
