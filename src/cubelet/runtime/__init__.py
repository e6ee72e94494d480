"""What a back end implements, and what a launch goes through."""

from cubelet.dtypes import AddressType, ExecutionMode
from cubelet.ir import TargetProperties
from cubelet.runtime.arguments import kinds  # noqa: F401 - it installs the built-in kinds of argument
from cubelet.runtime.arguments.launch_arg import KernelBuilder, KernelLauncher, LaunchArg
from cubelet.runtime.cache.task import KernelId, KernelTask
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.compiler import (
    CompiledKernel,
    Compiler,
    KernelArgument,
    KernelDefinition,
    KernelSource,
)
from cubelet.runtime.contract.identity import RuntimeIdentity
from cubelet.runtime.contract.registry import register_runtime
from cubelet.runtime.contract.runtime import DeviceId, DeviceKind, Runtime
from cubelet.runtime.contract.server import ComputeServer, DeviceProperties
from cubelet.runtime.memory.views import BufferView, Memory
from cubelet.runtime.threads import offer_to_threadpoolctl

offer_to_threadpoolctl()

__all__ = [
    "AddressType",
    "BufferView",
    "CompiledKernel",
    "Compiler",
    "ComputeClient",
    "ComputeServer",
    "DeviceId",
    "DeviceKind",
    "DeviceProperties",
    "ExecutionMode",
    "KernelArgument",
    "KernelBuilder",
    "KernelDefinition",
    "KernelId",
    "KernelLauncher",
    "KernelSource",
    "KernelTask",
    "LaunchArg",
    "Memory",
    "Runtime",
    "RuntimeIdentity",
    "TargetProperties",
    "register_runtime",
]
