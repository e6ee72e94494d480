"""A loaded kernel, and how a launch passes its arguments.

A generated kernel takes its arrays, its scalars, and then each `HiddenParameter` that it needs.
"""

from __future__ import annotations

import ctypes
import enum
import itertools
import struct
from collections.abc import Sequence
from typing import Any

from cubelet.backends.cuda.context import Context
from cubelet.dtypes import ELEMENT_TYPES, DType, bf16, f16, f32, f64
from cubelet.errors import LaunchError, OutOfMemoryError
from cubelet.runtime.contract.compiler import CompiledKernel, KernelDefinition, program_of
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.memory.views import BufferView, first_byte

DEFAULT_SHARED_MEMORY = 48 << 10
"""A kernel must ask the driver for more than this."""

GridSize = tuple[int, int, int]

_DEFAULT_STACK = 1024
"""The local memory that the driver reserves for each thread from the start."""
_SLOT = 8
_TYPES = {dtype.name: dtype for dtype in ELEMENT_TYPES}
_FLOAT_CODES = {f16: "e6x", bf16: "f4x", f32: "f4x", f64: "d"}
_tags = itertools.count(1)


class HiddenParameter(enum.StrEnum):
    """The names of the parameters that follow a kernel's own."""

    FAULT = "fault"  # the address of the thread's fault record
    TAG = "tag"  # what to write there, to name this kernel
    LOG = "print_log"  # the address of the print log
    FIRST_CUBE = "first_cube"  # a grid too long for one launch is run in pieces
    CUBES_X = "cubes_x"


def _code(dtype: DType) -> str:
    """A whole slot. The driver copies as many of its low bytes as the parameter has."""
    return _FLOAT_CODES.get(dtype) or ("q" if dtype.is_signed else "Q")


class CudaModule:
    """Needs the context to be current, and its lock, since launches share the argument slots."""

    _handle = None

    def __init__(
        self, context: Context, compiled: CompiledKernel, definition: KernelDefinition | None
    ) -> None:
        assert compiled.binary is not None
        metadata, driver = compiled.metadata, context.driver
        self.name: str = metadata["name"]
        self.definition = definition
        self.sites = [] if definition is None else program_of(definition).sites
        self.overlapping: CudaModule | None = None
        """The version for the arrays that this one does not suit, once that is loaded."""
        self._apart: list[tuple[int, int]] = [(i, j) for i, j in metadata["apart"]]
        self._aligned: list[int] = metadata["aligned"]
        self._cubes: int = metadata["cubes"]
        """How many cubes one block does the work of."""
        self.tag = next(_tags)
        self.hidden_parameters = [
            HiddenParameter(hidden) for hidden in metadata["hidden_parameters"]
        ]
        self.faults, self.prints = (
            HiddenParameter.FAULT in self.hidden_parameters,
            HiddenParameter.LOG in self.hidden_parameters,
        )
        self.splits = HiddenParameter.FIRST_CUBE in self.hidden_parameters
        self._context = context
        self._launch = driver.cuLaunchKernel
        self._block = tuple(metadata["block"])
        self._shared = metadata["shared"]
        self._handle, self._function = context.load_module(compiled.binary, metadata["entry"])
        self._configure()

        scalars = [_TYPES[name] for name in metadata["scalars"]]
        codes = (
            ["Q"] * metadata["arrays"]
            + [*map(_code, scalars)]
            + ["Q"] * len(self.hidden_parameters)
        )
        self._pack = struct.Struct("<" + "".join(codes)).pack_into
        self._slots = (ctypes.c_uint64 * len(codes))()
        starts = [ctypes.addressof(self._slots) + _SLOT * k for k in range(len(codes))]
        for k, dtype in enumerate(scalars, metadata["arrays"]):
            starts[k] += 2 * (dtype is bf16)  # A bf16 is the high half of the same f32.
        ordered = [starts[k] for k in metadata["order"]] or starts
        self._pointers = (ctypes.c_void_p * len(codes))(*ordered)
        self._parameters = ctypes.addressof(self._pointers) if codes else 0

    def _configure(self) -> None:
        driver = self._context.driver
        attributes = driver.api.CUfunction_attribute
        if self._shared > (room := self._context.card.max_shared_memory):
            raise LaunchError(
                f"kernel {self.name!r} needs {self._shared:,} bytes of shared memory, with what "
                f"cube_matmul stages, but this GPU has {room:,}; make its shared arrays smaller"
            )
        if self._shared > DEFAULT_SHARED_MEMORY:
            larger = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.cuFuncSetAttribute(self._function, larger, self._shared)
        local = attributes.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        self._local: int = driver.cuFuncGetAttribute(local, self._function)
        x, y, z = self._block
        most = driver.cuFuncGetAttribute(
            attributes.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, self._function
        )
        if x * y * z > most or z > 64:
            raise LaunchError(
                f"kernel {self.name!r} is launched with a cube of {self._block} units, but this "
                f"GPU can give it only {most} in all, and 64 along Z"
            )

    def suits(self, arrays: Sequence[BufferView]) -> bool:
        """Whether the arrays that it was compiled to take as apart, or as aligned, are so."""
        for place in self._aligned:
            if first_byte(arrays[place]) % 16:
                return False
        for pair in self._apart:
            a, b = arrays[pair[0]].memory, arrays[pair[1]].memory
            if -a.size < a.handle - b.handle < b.size and not are_apart(arrays, [pair]):
                return False
        return True

    def pieces(self, cube_count: GridSize, values: list[Any]) -> list[tuple[GridSize, list[Any]]]:
        """The grid and the arguments of each launch that the driver gets. There is usually one."""
        (x, y, z), most = cube_count, self._context.card.max_grid_x
        if self.splits:
            return [((min(x - at, most), y, z), [*values, at, x]) for at in range(0, x, most)]
        if x > most:
            raise LaunchError(
                f"kernel {self.name!r} is launched with {x} cubes, but hand-written source can "
                f"have only {most} along X"
            )
        return [((-(-x // self._cubes), y, z), values)]

    def note_local_memory(self) -> None:
        if self._local > _DEFAULT_STACK:
            self._context.note_local_memory(self._local)

    def launch(self, grid: GridSize, values: Sequence[Any], stream: Any) -> None:
        self.note_local_memory()
        self._pack(self._slots, 0, *values)
        try:
            self._launch(
                self._function, *grid, *self._block, self._shared, stream, self._parameters, 0
            )
        except OutOfMemoryError:
            threads = self._context.card.resident_threads
            raise OutOfMemoryError(
                f"kernel {self.name!r} has {self._local:,} bytes of local memory for each unit. "
                f"The driver reserves that for all {threads:,} units that the GPU can hold, and "
                f"{self._local * threads:,} bytes are not free. Make its `cb.local` arrays "
                "smaller, or keep them in an argument"
            ) from None

    def node(self, grid: GridSize, values: Sequence[Any]) -> Any:
        """A launch as a graph takes it. It is valid until the next launch or node."""
        self._pack(self._slots, 0, *values)
        node = self._context.driver.api.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._function
        node.gridDimX, node.gridDimY, node.gridDimZ = grid
        node.blockDimX, node.blockDimY, node.blockDimZ = self._block
        node.sharedMemBytes = self._shared
        node.kernelParams = self._parameters
        return node

    def __del__(self) -> None:
        if self._handle is not None:
            self._context.drop(self._handle)
