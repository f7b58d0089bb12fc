"""For programs that import from `tensorrt.tensorrt`."""

from ingotrt import *  # noqa: F403
