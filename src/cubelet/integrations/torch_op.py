"""A function of arrays as a `torch.library` operator, with a second one for its backward pass.

The schema has a slot for each parameter: a number or a string if its annotation or its default says
so, and otherwise a tensor. What fits no slot travels as text, with its tensors in a list beside it.
"""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cubelet.array import DeviceArray, memory_order
from cubelet.autodiff.dry_runs import Layout, Outline
from cubelet.autodiff.operators import Operator, StaticArguments
from cubelet.autodiff.structures import leaves
from cubelet.dtypes import as_dtype
from cubelet.runtime.arguments.interop import import_array
from cubelet.runtime.contract import registry
from cubelet.runtime.memory.layout import contiguous_strides

_SLOT_TYPES = ("bool", "int", "float", "str", "Tensor")
_TENSOR = b"tensor"
_uses: collections.Counter[str] = collections.Counter()
"""How many operators have each name. A second must not replace the first."""


class TorchOperator(torch.library.CustomOpDef):  # type: ignore[misc]
    def __init__(self, operator: Operator) -> None:
        self._operator, function = operator, operator.function
        self._signature = inspect.signature(function)
        self._slots = {name: _slot(p) for name, p in self._signature.parameters.items()}
        self._objects: dict[tuple[type, Any], int] = {}
        """Numbers the static values that have no literal."""
        self._gives_tuple = False
        self._call = functools.lru_cache(maxsize=256)(self._parse)
        name = _identifier(getattr(function, "__name__", "op").replace("<lambda>", "op"))
        _uses[name] += 1
        name += f"__{_uses[name]}" if _uses[name] > 1 else ""
        slots = [f"{kind}? {_identifier(key)}=None, " for key, kind in self._slots.items()]
        schema = f"({''.join(slots)}Tensor[]? _tensors=None, str _static='') -> Tensor[]"
        super().__init__("cubelet", name, schema, self._run)
        self.register_kernel(None)(self._run)
        self.register_fake(self._run_fake)
        self.register_autograd(self._pull, setup_context=self._keep)
        self._backward = torch.library.custom_op(
            f"cubelet::{name}__backward",
            self._run_backward,
            mutates_args=(),
            schema="(Tensor[] arrays, Tensor[] results, Tensor[] cotangents, int[] wanted, "
            "str static) -> Tensor[]",
        )
        self._backward.register_fake(_fake_gradients)
        self.__name__, self.__doc__, self.__signature__ = name, function.__doc__, self._signature
        # Dynamo then records the call as it is, and AOTAutograd finds the operator within.
        torch.compiler.allow_in_graph(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs).arguments
        slots = [
            given.pop(name) if kind == "Tensor" and torch.is_tensor(given.get(name)) else None
            for name, kind in self._slots.items()
        ]
        tensors: list[torch.Tensor] = []
        static = repr(self._literal(given, tensors)) if given else ""
        if not tensors and all(slot is None for slot in slots):
            raise TypeError(f"{self.__name__} needs a tensor among its arguments")
        results = super().__call__(*slots, tensors or None, static)
        return tuple(results) if self._gives_tuple or len(results) > 1 else results[0]

    def __deepcopy__(self, memo: Any) -> TorchOperator:
        return self

    # Arguments as text

    def _literal(self, value: Any, tensors: list[torch.Tensor]) -> Any:
        """What `ast.literal_eval` can read. Bytes stand for a tensor or a numbered object."""
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return _TENSOR
        if isinstance(value, (torch.SymBool, torch.SymInt, torch.SymFloat)):
            value = value.node.pytype(value)
        if type(value) in (tuple, list, torch.Size):
            parts = [self._literal(part, tensors) for part in value]
            return parts if type(value) is list else tuple(parts)
        if type(value) is dict and all(type(key) is str for key in value):
            return {key: self._literal(part, tensors) for key, part in value.items()}
        is_finite = type(value) is float and value - value == 0
        if value is None or is_finite or type(value) in (bool, int, str):
            return value
        if any(isinstance(leaf, torch.Tensor) for leaf in leaves(value)):
            raise TypeError(
                f"{self.__name__} cannot see the tensors in a {type(value).__name__}; pass them "
                "as arguments, or in a tuple, a list or a dict"
            )
        try:
            return b"%d" % self._objects.setdefault((type(value), value), len(self._objects))
        except TypeError:
            raise TypeError(
                f"an argument of {self.__name__} that is no tensor is static, and must be "
                f"hashable, which a {type(value).__name__} is not"
            ) from None

    def _gather(self, inputs: Sequence[Any]) -> tuple[list[torch.Tensor], str]:
        """The tensors among the operator's inputs, and all else as text."""
        count = len(self._slots)
        nested, static, *_ = *inputs[count:], None, None  # PyTorch drops trailing defaults.
        given = {k: x for k, x in zip(self._slots, inputs, strict=False) if x is not None}
        tensors: list[torch.Tensor] = []
        text = repr(self._literal(given, tensors))
        return [*tensors, *(nested or ())], f"{{**{text}, **{static or '{}'}}}"

    def _parse(self, text: str) -> StaticArguments:
        parts: Any = ast.parse(text, mode="eval").body
        literal = {k: v for part in parts.values for k, v in ast.literal_eval(part).items()}

        def bind(arrays: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
            arguments = _rebuilt(literal, iter(arrays).__next__, list(self._objects))
            bound = inspect.BoundArguments(self._signature, arguments)
            return bound.args, bound.kwargs

        return StaticArguments(text, bind)

    # The forward operator

    def _run(self, *inputs: Any) -> list[torch.Tensor]:
        tensors, text = self._gather(inputs)
        results, outline = self._operator.values(self._call(text), _borrowed(tensors))
        self._gives_tuple = outline.is_tuple
        return [torch.from_dlpack(result) for result in results]

    def _run_fake(self, *inputs: Any) -> list[torch.Tensor]:
        tensors, text = self._gather(inputs)
        device = tensors[0].device
        is_host = device.type in ("cpu", "meta")
        client = registry.host_client() if is_host else registry.client(device)
        outline = functools.partial(self._operator.outline, self._call(text), client)
        found, shapes = _symbolic_outline(outline, tensors)
        self._gives_tuple = found.is_tuple
        return [
            torch.empty_permuted(shape, memory_order(x.strides), dtype=_dtype(x), device=device)
            for x, shape in zip(found.results, shapes, strict=True)
        ]

    # The backward operator

    def _keep(self, ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
        tensors, ctx.text = self._gather(inputs)
        ctx.count, ctx.is_tensor = len(tensors), [isinstance(x, torch.Tensor) for x in inputs]
        ctx.save_for_backward(*tensors, *(output if self._operator.backward else ()))

    def _pull(self, ctx: Any, cotangents: list[torch.Tensor]) -> tuple[Any, ...]:
        needs, count, saved = ctx.needs_input_grad, len(self._slots), list(ctx.saved_tensors)
        nested = list(needs[count] or ()) if len(needs) > count else []
        flat = [need for need, given in zip(needs, ctx.is_tensor, strict=False) if given] + nested
        wanted = [k for k, need in enumerate(flat) if need]
        found = self._backward(saved[: ctx.count], saved[ctx.count :], cotangents, wanted, ctx.text)
        gradients = map(dict(zip(wanted, found, strict=True)).get, range(len(flat)))
        slots = [next(gradients) if given else None for given in ctx.is_tensor[:count]]
        return (*slots, list(gradients) or None, None)[: len(needs)]

    def _run_backward(
        self,
        arrays: list[torch.Tensor],
        results: list[torch.Tensor],
        cotangents: list[torch.Tensor],
        wanted: list[int],
        static: str,
    ) -> list[torch.Tensor]:
        found = self._operator.gradients(
            self._call(static), _borrowed(arrays), _borrowed(results), _borrowed(cotangents), wanted
        )
        pairs = zip(found, wanted, strict=True)
        return [_laid_like(torch.from_dlpack(gradient), arrays[k]) for gradient, k in pairs]


def _slot(parameter: inspect.Parameter) -> str:
    name = getattr(parameter.annotation, "__name__", parameter.annotation)
    for kind in (name, type(parameter.default).__name__):
        if isinstance(kind, str) and kind in _SLOT_TYPES:
            return kind
    return "Tensor"


def _identifier(name: str) -> str:
    """A schema takes only ASCII."""
    return re.sub(r"\W", lambda m: f"_{ord(m[0]):x}", name, flags=re.ASCII)


def _rebuilt(literal: Any, next_array: Callable[[], Any], objects: Sequence[Any]) -> Any:
    if isinstance(literal, bytes):
        return next_array() if literal == _TENSOR else objects[int(literal)][1]
    if isinstance(literal, dict):
        return {key: _rebuilt(part, next_array, objects) for key, part in literal.items()}
    if isinstance(literal, (tuple, list)):
        return type(literal)([_rebuilt(part, next_array, objects) for part in literal])
    return literal


def _borrowed(tensors: Sequence[torch.Tensor]) -> list[DeviceArray]:
    return [
        DeviceArray(*import_array(x.detach().resolve_neg(), copy_misaligned=True)[:2])
        for x in tensors
    ]


def _dtype(layout: Layout) -> torch.dtype:
    return getattr(torch, layout.dtype.dtype.name)


def _fake_gradients(
    arrays: list[torch.Tensor], results: Any, cotangents: Any, wanted: list[int], static: str
) -> list[torch.Tensor]:
    return [torch.empty_like(arrays[k]) for k in wanted]


def _laid_like(gradient: torch.Tensor, array: torch.Tensor) -> torch.Tensor:
    """With the strides that `_fake_gradients` promises."""
    if gradient.stride() == torch.empty_like(array, device="meta").stride():
        return gradient
    return torch.empty_like(array).copy_(gradient)


def _example(number: Any) -> int:
    """What a symbolic integer is in this trace. Unlike `int`, this does not fix it."""
    hint = number.node.hint if isinstance(number, torch.SymInt) else number
    return int(number if hint is None else hint)


def _symbolic_outline(
    outline: Callable[[Sequence[Layout]], Outline], tensors: Sequence[torch.Tensor]
) -> tuple[Outline, list[Sequence[Any]]]:
    """The outline, and the results' shapes in the tracer's symbols.

    A second dry run gives each symbol another value. An extent that follows one symbol becomes
    that symbol. If any does anything else, the symbols are fixed, and another shape is traced anew.
    """
    layouts = [
        Layout(as_dtype(x.dtype), *[tuple(map(_example, of)) for of in (x.shape, x.stride())])
        for x in tensors
    ]
    found, symbols = outline(layouts), dict[int, Any]()
    extents = [n for x in tensors for n in x.shape]
    for n in extents:
        if isinstance(n, torch.SymInt):
            bool(symbols.setdefault(_example(n), n) == n)  # This guards that they stay equal.
    fixed: list[Sequence[Any]] = [x.shape for x in found.results]
    if not symbols:
        return found, fixed
    moved = [
        tuple(2 * _example(n) + 16 if isinstance(n, torch.SymInt) else n for n in x.shape)
        for x in tensors
    ]
    known: dict[tuple[int, int], Any] = {(n, 2 * n + 16): symbol for n, symbol in symbols.items()}
    known |= {(n, n): n for n in (1, *extents) if not isinstance(n, torch.SymInt)}
    try:
        pairs = zip(layouts, moved, strict=True)
        other = outline([Layout(x.dtype, shape, contiguous_strides(shape)) for x, shape in pairs])
        return found, [
            [known[pair] for pair in zip(a.shape, b.shape, strict=True)]
            for a, b in zip(found.results, other.results, strict=True)
        ]
    except Exception:  # The function may also refuse the other shapes, in any way.
        for symbol in symbols.values():
            int(symbol)
        return found, fixed
