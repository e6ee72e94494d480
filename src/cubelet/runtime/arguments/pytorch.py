"""What a tensor asks of code that goes straight to its memory.

Autograd and the tracers see only PyTorch's own operators. So a tensor that either is following is
refused, and one that is written has its version raised. Nothing here imports PyTorch.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cubelet.runtime.memory import dlpack
from cubelet.runtime.trace import StepOp, Symbol

_AS_AN_OPERATOR = "Make the function that launches an operator with cb.torch_op"


class BorrowedTensor(NamedTuple):
    """The owner of a CPU tensor's `Memory`."""

    capsule: Any
    tensor: Any


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def refuse_proxy(value: Any) -> None:
    """`torch.fx.symbolic_trace` passes objects that claim to have every attribute."""
    if isinstance(value, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        raise _tracing_error("torch.fx")


def plain_tensor(tensor: Any) -> Any:
    """`tensor` with no gradient, which shares its memory and version, or else an error."""
    torch = sys.modules["torch"]
    if may_be_traced() and (tracer := _tracer()):
        raise _tracing_error(tracer)
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise _tracing_error("torch.func (vmap, grad, jvp or functionalize)")
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "a nested tensor" if tensor.is_nested else f"a tensor with layout {tensor.layout}"
        raise TypeError(f"{layout} has no strides; pass a dense one, such as x.to_dense()")
    if _lacks_memory(tensor):
        kind = "meta tensor" if tensor.is_meta else type(tensor).__name__
        raise TypeError(
            f"this {kind} has no memory of its own. Pass a plain tensor that holds the values. "
            f"If a tracer made it: {_AS_AN_OPERATOR}"
        )
    forward = torch.autograd.forward_ad
    has_tangent = forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise ValueError(
            "this tensor requires a gradient, and PyTorch cannot see a launch. Pass x.detach(), "
            f"or launch under torch.no_grad(). To keep the gradient: {_AS_AN_OPERATOR}"
        )
    if tensor.is_neg():
        raise ValueError("this tensor's negation is still pending; pass x.resolve_neg()")
    if tensor.is_conj():
        raise ValueError("this tensor's conjugation is still pending; pass x.resolve_conj()")
    return tensor.detach() if tensor.requires_grad else tensor


def version_raiser(tensor: Any) -> Callable[[], None]:
    """What tells autograd that a tensor, which it may have saved, has been written."""
    return partial(sys.modules["torch"].autograd.graph.increment_version, tensor)


def is_plain_on_host(value: Any) -> bool:
    """Whether it is an aligned CPU tensor, of no subclass. It raises what `plain_tensor` does."""
    return (
        type(value) in _plain_types()
        and value.is_cpu
        and not plain_tensor(value).data_ptr() % value.itemsize
    )


def is_dense(value: Any) -> bool:
    """Whether it is a tensor, of no subclass, that has strides."""
    if type(value) not in _plain_types():
        return False
    return value.layout is sys.modules["torch"].strided and not value.is_nested


def _plain_types() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return () if torch is None else (torch.Tensor, torch.nn.Parameter)


def from_numpy(value: Any) -> Any:
    """`value` as a tensor. That of a NumPy array shares its memory."""
    torch = sys.modules["torch"]
    if type(value) is torch.Tensor:
        return value
    array = np.asarray(value)
    if array.dtype.kind == "V":  # PyTorch knows no NumPy type for bfloat16.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def exporter(tensor: Symbol) -> int | None:
    """Guard that `plain_tensor` takes it, and give the C function that says where it lies.

    This is `None` for anything unusual, which must go through `plain_tensor` at every launch.
    """
    if tensor.exact_type() not in _plain_types():
        return None
    torch, trace = sys.modules["torch"], tensor.trace
    unusual = (
        any(trace.fetch(StepOp.CALL, test) for test in _tracing_tests())
        or trace.fetch(StepOp.CALL, torch._C._are_functorch_transforms_active)
        or trace.fetch(StepOp.ENTRY, vars(torch.autograd.forward_ad), "_current_level", 0).integer()
        >= 0
        or (tensor.attribute("requires_grad") and trace.fetch(StepOp.CALL, torch.is_grad_enabled))
        or trace.call(torch.Tensor.is_neg, tensor)
        # The caller guards the element type, so real tensors are spared this call.
        or (tensor.example.is_complex() and trace.call(torch.Tensor.is_conj, tensor))
    )
    return None if unusual else dlpack.exporter(torch.Tensor)


def raise_version(tensor: Symbol) -> None:
    """`version_raiser`, as a step. The public function adds a third to a launch's time."""
    together = tensor.trace.call(_one_tuple, tensor)
    tensor.trace.call(sys.modules["torch"]._C._increment_version, together).fixed()


def may_be_traced() -> bool:
    """A quick test, which is true whenever a tracer is recording this thread."""
    return any(test() for test in _tracing_tests())


def _tracing_tests() -> tuple[Callable[[], object], ...]:
    state = sys.modules["torch"]._C
    return state._len_torch_dispatch_stack, state._is_tracing, state._is_torch_function_mode_enabled


def _one_tuple(item: Any) -> tuple[Any]:
    return (item,)


def _tracer() -> str | None:
    torch = sys.modules["torch"]
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if proxies is not None and proxies.get_proxy_mode() is not None:
        return "make_fx or torch.export"
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
        return "FakeTensorMode"
    if torch._C._is_tracing() and not _is_running(torch.autograd.Function.apply):
        return "torch.jit.trace"  # It does record a `Function` whole, and calls it again.
    return None


def _is_running(function: Any) -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame is not None


def _lacks_memory(tensor: Any) -> bool:
    """Fake tensors, and subclasses that wrap others, have a shape but lie at address 0."""
    if tensor.is_meta or isinstance(tensor, sys.modules["torch"]._subclasses.FakeTensor):
        return True
    return bool(tensor.nbytes and tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize)


def _tracing_error(tracer: str) -> TypeError:
    return TypeError(
        f"{tracer} is tracing, and would leave out what Cubelet does with this tensor. "
        f"{_AS_AN_OPERATOR}"
    )
