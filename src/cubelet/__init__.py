"""Write a compute kernel once, as a Python function, and run it on any CPU or GPU."""

import importlib
from typing import TYPE_CHECKING

from cubelet import language
from cubelet.array import DeviceArray, asarray
from cubelet.config import set_num_threads
from cubelet.constructors import (
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from cubelet.errors import (
    CubeletError,
    DeviceError,
    GradientError,
    KernelAssertionError,
    KernelCompileError,
    KernelIndexError,
    KernelWarning,
    LaunchError,
    OutOfMemoryError,
    SanitizerError,
)
from cubelet.frontend import func
from cubelet.kernel import Kernel, kernel
from cubelet.language import *  # noqa: F403
from cubelet.runtime import ComputeClient
from cubelet.runtime.arguments.array import vectorized
from cubelet.runtime.arguments.launch_arg import launch_arg
from cubelet.runtime.cache.disk import cache_info
from cubelet.runtime.contract.registry import client, devices
from cubelet.runtime.dynamo import hide_from_dynamo as _hide_from_dynamo
from cubelet.runtime.forks import SETUP_LOCK as _SETUP_LOCK
from cubelet.runtime.graph.capture import capture

__version__ = "0.1.0"

# These are loaded on first use, to keep `import cubelet` quick.
if TYPE_CHECKING:
    from cubelet.algorithms.matmul.function import matmul
    from cubelet.algorithms.ufuncs.ufunc import ufunc
    from cubelet.autodiff.api import checkpoint, grad, stop_gradient, value_and_grad, vjp
    from cubelet.integrations.operators import jax_op, torch_op
    from cubelet.reductions import (
        Reduction,
        all,
        any,
        argmax,
        argmin,
        argsort,
        bincount,
        count_nonzero,
        cummax,
        cummin,
        cumprod,
        cumsum,
        flatnonzero,
        logsumexp,
        map,
        max,
        max_abs,
        mean,
        min,
        nanargmax,
        nanargmin,
        nanmax,
        nanmean,
        nanmin,
        nanstd,
        nansum,
        nanvar,
        prod,
        reduce,
        reduce_by,
        scan,
        searchsorted,
        sort,
        std,
        sum,
        topk,
        var,
    )
    from cubelet.runtime.source_kernel import SourceKernel
    from cubelet.stdlib.collectives import (
        cube_all,
        cube_any,
        cube_exclusive_sum,
        cube_inclusive_sum,
        cube_max,
        cube_min,
        cube_sum,
    )
    from cubelet.stdlib.philox import random_normal, random_u32, random_uniform
    from cubelet.tune import autotune, bucket
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'cubelet' has no attribute {name!r}")
        module = next((m for prefix, m in _LAZY.items() if name.startswith(prefix)), "reductions")
        with _SETUP_LOCK:  # A fork in the middle of an import would leave the child stuck.
            value = globals()[name] = getattr(importlib.import_module(f"cubelet.{module}"), name)
        return value

    def __dir__():
        return __all__


_LAZY = {
    "SourceKernel": "runtime.source_kernel",
    "cube_": "stdlib.collectives",
    "random_": "stdlib.philox",
    "autotune": "tune",
    "bucket": "tune",
    "matmul": "algorithms.matmul.function",
    "ufunc": "algorithms.ufuncs.ufunc",
    **dict.fromkeys(("checkpoint", "grad", "stop_gradient", "value_and", "vjp"), "autodiff.api"),
    **dict.fromkeys(("jax_op", "torch_op"), "integrations.operators"),
}
"""The module of each name that starts so. The rest are in `reductions`."""

__all__ = [
    "ComputeClient",
    "CubeletError",
    "DeviceArray",
    "DeviceError",
    "GradientError",
    "Kernel",
    "KernelAssertionError",
    "KernelCompileError",
    "KernelIndexError",
    "KernelWarning",
    "LaunchError",
    "OutOfMemoryError",
    "Reduction",
    "SanitizerError",
    "SourceKernel",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "autotune",
    "bincount",
    "bucket",
    "cache_info",
    "capture",
    "checkpoint",
    "client",
    "count_nonzero",
    "cube_all",
    "cube_any",
    "cube_exclusive_sum",
    "cube_inclusive_sum",
    "cube_max",
    "cube_min",
    "cube_sum",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "devices",
    "empty",
    "empty_like",
    "flatnonzero",
    "full",
    "full_like",
    "func",
    "grad",
    "jax_op",
    "kernel",
    "launch_arg",
    "logsumexp",
    "map",
    "matmul",
    "max",
    "max_abs",
    "mean",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanstd",
    "nansum",
    "nanvar",
    "ones",
    "ones_like",
    "prod",
    "random_normal",
    "random_u32",
    "random_uniform",
    "reduce",
    "reduce_by",
    "scan",
    "searchsorted",
    "set_num_threads",
    "sort",
    "std",
    "stop_gradient",
    "sum",
    "topk",
    "torch_op",
    "ufunc",
    "value_and_grad",
    "var",
    "vectorized",
    "vjp",
    "zeros",
    "zeros_like",
]
__all__ += language.__all__

_hide_from_dynamo()
