"""Ingot from Python.

The short way is `build`, `load` and `Engine`. The rest is TensorRT's API: `import ingotrt as trt`.
"""

import sys as _sys

from ingotrt import _core
from ingotrt import layers as _layers  # noqa: F401 (completes the classes of layers)
from ingotrt._core import *  # noqa: F403
from ingotrt.algorithms import *  # noqa: F403
from ingotrt.callbacks import *  # noqa: F403
from ingotrt.dims import *  # noqa: F403
from ingotrt.engine import *  # noqa: F403
from ingotrt.errors import Error as Error
from ingotrt.plugins import *  # noqa: F403
from ingotrt.plugins_v2 import *  # noqa: F403
from ingotrt.weights import *  # noqa: F403

#: Clients choose their code paths by this, so it is the release of TensorRT that the API follows. See ingot_version.
__version__: str = _core.api_version

#: NVIDIA's package has its names in an inner module too, which programs copy from its error messages.
tensorrt = _sys.modules[__name__]

ResizeMode = _core.InterpolationMode
SliceMode = _core.SampleMode
IGpuAsyncAllocator = _core.IGpuAllocator

float32 = _core.DataType.FLOAT
float16 = _core.DataType.HALF
bfloat16 = _core.DataType.BF16
fp8 = _core.DataType.FP8
fp4 = _core.DataType.FP4
e8m0 = _core.DataType.E8M0
int4 = _core.DataType.INT4
int8 = _core.DataType.INT8
uint8 = _core.DataType.UINT8
int32 = _core.DataType.INT32
int64 = _core.DataType.INT64
bool = _core.DataType.BOOL
