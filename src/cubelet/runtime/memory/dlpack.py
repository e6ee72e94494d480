"""DLPack capsules, versioned and legacy, to and from buffer views."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from typing import Any

from cubelet.dtypes import COMPLEX_TYPES, ELEMENT_TYPES, DType, bf16, integer_type
from cubelet.runtime.memory.host import misaligned, numpy_of_view, view_of_numpy
from cubelet.runtime.memory.layout import contiguous_strides, span_of
from cubelet.runtime.memory.views import BufferView, Memory

CPU, CUDA, CUDA_HOST, ROCM_HOST = 1, 2, 3, 11
HOST_DEVICE_TYPES = frozenset({CPU, CUDA_HOST, ROCM_HOST})
VERSION = (1, 0)
_READ_ONLY, _IS_COPIED = 1, 2
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
# A legacy capsule cannot say that it is read-only, and these libraries' arrays all are.
_IMMUTABLE_LIBRARIES = frozenset({"jax", "jaxlib", "pyarrow", "tensorflow"})


class Tensor(ctypes.Structure):
    """`DLTensor`, with its device and type spelled out. A legacy capsule starts with one."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class _ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("others", ctypes.c_void_p * 4),
        ("borrow", ctypes.c_void_p),
    )


# Our own prototypes, since other libraries set `argtypes` on those in `ctypes.pythonapi`.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(dtype: DType) -> int:
    return 4 if dtype is bf16 else _TYPE_CODES[dtype.kind]


_DTYPES = {(_type_code(dtype), dtype.bits, 1): dtype for dtype in ELEMENT_TYPES + COMPLEX_TYPES}


def open_capsule(capsule: Any) -> tuple[Tensor, int]:
    """The tensor inside a capsule, and its flags."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return Tensor.from_address(_capsule_pointer(capsule, name)), 0
    if name != b"dltensor_versioned":
        raise ValueError(f"expected an unused DLPack capsule, not one named {name!r}")
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
    if managed.major != VERSION[0]:
        raise ValueError(f"DLPack version {managed.major} is not supported")
    return managed.tensor, managed.flags


def exporter(cls: type) -> int | None:
    """The address of `dltensor_from_py_object_no_sync`, if a class offers DLPack's exchange API."""
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = _ExchangeApi.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return table.borrow if table.major == VERSION[0] else None


def consume(array: Any, stream: int | None = None, copy_misaligned: bool = False) -> BufferView:
    """Borrow an array with `__dlpack__`. The view's `Memory` has an address as its handle.

    `copy_misaligned` is for an array in host memory that will only be read.
    """
    options = {} if stream is None else {"stream": stream}
    try:
        capsule = array.__dlpack__(max_version=VERSION, **options)
    except TypeError:  # A producer older than DLPack 1.0.
        capsule = array.__dlpack__(**options)
    tensor, flags = open_capsule(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        name = getattr(array, "dtype", f"with DLPack code {tensor.code} and {tensor.bits} bits")
        raise TypeError(f"unsupported dtype {name}")
    rank, size = tensor.ndim, dtype.itemsize
    shape = tuple(tensor.shape[:rank]) if rank else ()
    strides = tuple(tensor.strides[:rank]) if tensor.strides else contiguous_strides(shape)
    below, span = span_of(shape, strides)
    address = tensor.data + tensor.byte_offset
    library = type(array).__module__.partition(".")[0]
    writable = not flags & (_READ_ONLY | _IS_COPIED) and library not in _IMMUTABLE_LIBRARIES
    # The capsule keeps its name, so that dropping it calls the producer's deleter.
    memory = Memory(address - below * size, span * size, capsule)
    view = BufferView(memory, below * size, dtype, shape, strides, writable)
    if address % dtype.part.itemsize and span:
        if not copy_misaligned:
            raise misaligned(dtype)
        return view_of_numpy(numpy_of_view(view).copy("K"))
    return view


def export(view: BufferView, device: tuple[int, int], max_version: tuple[int, int] | None) -> Any:
    """A capsule for a view whose memory's handle is an address on `device`.

    NumPy makes it, never touching the elements, and then the device and type are filled in. That
    way the deleter is native code, which any thread may call, even while Python exits.
    """
    if view.dtype.is_record:
        raise BufferError("DLPack has no records; use .numpy()")
    plain = view.dtype if view.dtype.is_complex else integer_type(view.dtype.bits, signed=False)
    bits = replace(view, dtype=plain)
    capsule = numpy_of_view(bits).__dlpack__(max_version=max_version)
    tensor, _ = open_capsule(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _type_code(view.dtype)
    return capsule
