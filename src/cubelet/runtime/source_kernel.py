"""Launch hand-written CUDA C++ or WGSL."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubelet.dtypes import AddressType, DType, ExecutionMode, as_dtype, bool_, f32, i32
from cubelet.runtime.arguments.grid import CountOnDevice, parse_grid
from cubelet.runtime.arguments.interop import is_array, locate
from cubelet.runtime.arguments.kinds import blame, scalar_arg
from cubelet.runtime.arguments.launch_arg import KernelLauncher
from cubelet.runtime.cache.loaded import SpecialisationTable
from cubelet.runtime.cache.task import KernelId, KernelTask
from cubelet.runtime.contract.client import Dim3
from cubelet.runtime.contract.compiler import KernelArgument, KernelSource
from cubelet.runtime.memory.layout import is_contiguous

_PYTHON_SCALARS: dict[type, DType] = {bool: bool_, int: i32, float: f32}


class SourceKernel:
    """A kernel in a device's own language, launched as `k[cube_count, cube_dim](*args)`.

    Arrays must be contiguous, and go without their shapes. A Python `int` goes as an `i32` and a
    `float` as an `f32`; a NumPy scalar keeps its type. Nothing checks the source's indices. A
    launch on a device that runs no such source is a `KernelCompileError`.

    Parameters
    ----------
    source : str
        CUDA C++ or WGSL.
    name : str
        Its entry point.
    writes : iterable of int
        The positions of the arrays that it changes.

    Examples
    --------
    >>> source = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
    >>> twice = cb.SourceKernel(source, "twice", writes=[0])
    >>> twice
    <SourceKernel twice>

    With a GPU, `twice[1, 32](cb.ones(32, device="cuda"))` launches it.
    """

    def __init__(self, source: str, name: str, *, writes: Iterable[int]) -> None:
        self.source = source
        self.name = name
        self.writes = frozenset(writes)
        self._loaded = SpecialisationTable()

    def __getitem__(self, grid: tuple[Any, Any]) -> SourceLaunch:
        return SourceLaunch(self, *parse_grid(grid))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.source, self.name, self.writes)

    def __repr__(self) -> str:
        return f"<SourceKernel {self.name}>"


def _restore(source: str, name: str, writes: Iterable[int]) -> SourceKernel:
    return SourceKernel(source, name, writes=writes)


@dataclass(frozen=True)
class SourceLaunch:
    """A `SourceKernel` with its grid. Call it with the arguments."""

    kernel: SourceKernel
    cube_count: Dim3 | CountOnDevice
    cube_dim: Dim3

    def __call__(self, *args: Any) -> None:
        launcher = KernelLauncher()
        task = self._register(launcher, args)
        count = self.cube_count
        cube_count = count.register(launcher) if isinstance(count, CountOnDevice) else count
        client, table = launcher.client(), self.kernel._loaded
        loaded = table.find(client, task.id) or table.load(client, task)
        client.launch(loaded, cube_count, launcher.arrays, launcher.scalars)

    def task(self, *args: Any) -> KernelTask:
        """What a call with these arguments would compile. Nothing runs."""
        return self._register(KernelLauncher(), args)

    def _register(self, launcher: KernelLauncher, args: tuple[Any, ...]) -> KernelTask:
        kernel = self.kernel
        arguments = []
        for position, value in enumerate(args):
            try:
                dtype = _register_value(launcher, value)
            except Exception as error:
                blame(error, f"kernel {kernel.name!r}, argument {position}")
                raise
            written = position in kernel.writes
            arguments.append(
                KernelArgument(f"argument {position}", dtype, is_array(value), written)
            )
        if kernel.writes - {k for k, argument in enumerate(arguments) if argument.is_array}:
            raise TypeError(
                f"kernel {kernel.name!r} declares that it writes arguments "
                f"{sorted(kernel.writes)}, so those must be arrays"
            )
        bound = tuple(sorted(arguments, key=lambda argument: not argument.is_array))
        order = tuple(map(bound.index, arguments))
        return KernelTask(
            _SourceSpecialisation(
                KernelSource(kernel.source, kernel.name, self.cube_dim, bound, order)
            )
        )


def _register_value(launcher: KernelLauncher, value: Any) -> DType:
    if is_array(value):
        client, view = locate(value)
        if not is_contiguous(view.shape, view.strides):
            raise ValueError("hand-written source is told no strides, so pass a contiguous array")
        launcher.follow(client)
        launcher.arrays.append(view)
        return view.dtype
    dtype = (
        as_dtype(value.dtype) if isinstance(value, np.generic) else _PYTHON_SCALARS.get(type(value))
    )
    if dtype is None:
        raise TypeError(f"expected an array or a number, not a {type(value).__name__}")
    launcher.add(value, scalar_arg(dtype))
    return dtype


@dataclass(frozen=True)
class _SourceSpecialisation:
    """Source with its argument types: what `KernelTask` wraps."""

    source: KernelSource
    address_type = AddressType.U64

    @property
    def id(self) -> KernelId:
        source = self.source
        code, mode = (source.text, source.entry), ExecutionMode.UNCHECKED
        return KernelId(code, source.arguments, source.cube_dim, mode, self.address_type)

    @property
    def name(self) -> str:
        return self.source.entry

    def define(self) -> KernelSource:
        return self.source
