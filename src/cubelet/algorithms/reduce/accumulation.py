"""A reduction with its types worked out, as kernels use it.

The host must know an accumulator's types to allocate partial results, and only the front end knows
what a user's function returns. So the functions are expanded once, on scalars, and never compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cubelet import language as cb
from cubelet.algorithms.memo import Memo
from cubelet.algorithms.reduce.reduction import Hints, Reduction, hints_of
from cubelet.dtypes import DType, f32
from cubelet.kernel import Kernel, kernel
from cubelet.language.scalar import cast, typed
from cubelet.runtime import TargetProperties
from cubelet.runtime.arguments.comptime import freeze
from cubelet.runtime.cache.task import ExpansionRequest
from cubelet.runtime.contract.compiler import KernelDefinition, captures_of


@cache
def kernel_of(
    body: Callable[..., None], float_type: DType, checked: bool, name: str = "", **options: Any
) -> Kernel:
    """A kernel of `body`. Its working float is pinned, so that all passes compute alike."""
    made = kernel(checked=checked, float_type=float_type, **options)(body)
    made.name = name or made.name
    # It was not the user who pinned the working float.
    made._options = replace(made._options, has_weak_floats=True)
    return made


class ValueForm(NamedTuple):
    """The types in a scalar, or in a tuple of scalars of the class `container`."""

    container: Any
    dtypes: tuple[DType, ...]

    def pack(self, scalars: Any) -> Any:
        if self.container is None:
            return scalars[0]
        return tuple(scalars) if self.container is tuple else self.container(*scalars)

    def unpack(self, value: Any) -> Any:
        scalars = _scalars(value)
        return tuple([dtype(scalars[k]) for k, dtype in enumerate(self.dtypes)])


def _scalars(value: Any) -> Any:
    return value if isinstance(value, tuple) else (value,)


def form_of(value: Any) -> ValueForm:
    dtypes = tuple([typed(scalar).dtype for scalar in _scalars(value)])
    return ValueForm(type(value) if isinstance(value, tuple) else None, dtypes)


def _inference(infer: Any, subject: cb.Comptime[Any], scalars: Any, record: Any) -> None:
    """A kernel that is only expanded. It hands what `infer` finds back to the host."""
    record(*infer(subject, scalars))


_inferred: Memo[Any] = Memo(1024)


def expand_for_types(
    infer: Callable[..., tuple[Any, ...]],
    subject: Hashable,
    dtypes: tuple[DType | type, ...],
    target: TargetProperties,
    float_type: DType,
    summarise: Callable[..., Any],
    name: str = "reduction",
) -> Any:
    """`summarise(*infer(subject, scalars))`, where `infer` is kernel code that gives a tuple.

    Among `dtypes`, Python's `int`, `float` and `bool` stand for arguments of those types.
    """
    key = (infer, freeze(subject), dtypes, target, float_type)
    found = _inferred.get(key)
    if found is None or not found[1].unchanged():
        forms: list[ValueForm] = []

        def record(*seen: ValueForm) -> None:
            forms.extend(seen)

        scalars = tuple(dtype(0) for dtype in dtypes)
        launch = kernel_of(_inference, float_type, True, name).forall(1)
        definition = launch.task(infer, subject, scalars, record).define(ExpansionRequest(target))
        assert isinstance(definition, KernelDefinition)
        found = _inferred.put(key, (summarise(*forms), captures_of(definition)))
    return found[0]


def _infer_call(function: Any, scalars: Any) -> tuple[ValueForm, ...]:
    return (form_of(function(*scalars)),)


def element_type(
    function: Any, dtypes: tuple[DType, ...], target: TargetProperties, float_type: DType
) -> Any:
    """The type, or the tuple of types, that a function of scalars gives."""
    form = expand_for_types(_infer_call, function, dtypes, target, float_type, lambda form: form)
    return form.dtypes if form.container else form.dtypes[0]


@dataclass(frozen=True, eq=False)
class Accumulation:
    """Its methods are kernel code, in which an accumulator is always a plain tuple."""

    reduction: Reduction
    hints: Hints
    form: ValueForm
    identity: tuple[Any, ...]
    results: ValueForm

    @property
    def size(self) -> int:
        """The bytes in one accumulator."""
        return sum(dtype.itemsize for dtype in self.form.dtypes)

    def lift(self, value: Any, index: Any) -> Any:
        lift = self.reduction.lift
        return self.form.unpack(value if lift is None else lift(value, index))

    def absorb(self, a: Any, value: Any, index: Any) -> Any:
        absorb: Any = self.hints.absorb
        return self.form.unpack(absorb(self.form.pack(a), value, index))

    def combine(self, a: Any, b: Any) -> Any:
        return self.form.unpack(self.reduction.combine(self.form.pack(a), self.form.pack(b)))

    def combine_all(self, accumulators: Any) -> Any:
        """Combine them in a tree, which rounds less than a chain and has a shorter latency."""
        half = len(accumulators) // 2
        if not half:
            return accumulators[0]
        first, second = accumulators[:half], accumulators[half:]
        return self.combine(self.combine_all(first), self.combine_all(second))

    def finish(self, accumulator: Any, count: Any) -> Any:
        finish = self.reduction.finish
        return (
            accumulator if finish is None else _scalars(finish(self.form.pack(accumulator), count))
        )


@dataclass(frozen=True, eq=False)
class Counted(Accumulation):
    """An accumulation whose last scalar counts its elements, where no shape can tell how many."""

    uncounted: Accumulation

    def lift(self, value: Any, index: Any) -> Any:
        return (*self.uncounted.lift(value, index), self.form.dtypes[-1](1))

    def combine(self, a: Any, b: Any) -> Any:
        return (*self.uncounted.combine(a[:-1], b[:-1]), a[-1] + b[-1])

    def finish(self, accumulator: Any, count: Any) -> Any:
        return self.uncounted.finish(accumulator[:-1], cb.isize(accumulator[-1]))


@lru_cache(maxsize=1024)
def counted(plain: Accumulation, dtype: DType) -> Counted:
    """`plain` with a count. It is cached, because keys compare accumulations by identity."""
    form, identity = (
        ValueForm(tuple, (*plain.form.dtypes, dtype)),
        (*plain.identity, cast(0, dtype)),
    )
    return Counted(plain.reduction, plain.hints, form, identity, plain.results, plain)


def _as_accumulator(like: Any, value: Any) -> Any:
    """`value` as an accumulator: typed, with halves widened, in the container of `like`."""
    scalars = [typed(scalar) for scalar in _scalars(value)]
    return form_of(like).pack([f32(s) if s.dtype.is_half else s for s in scalars])


def _infer_reduction(subject: Any, scalars: Any) -> tuple[ValueForm, ...]:
    operation, takes_tuple = subject
    *values, index = scalars
    value = tuple(values) if takes_tuple else values[0]
    lifted = value if operation.lift is None else operation.lift(value, index)
    one = _as_accumulator(lifted, lifted)
    combined = operation.combine(one, one)
    _require_alike(form_of(one), form_of(combined))
    # `combine` may widen, as when it adds two bools.
    pairs = tuple(zip(_scalars(one), _scalars(combined), strict=True))
    two = _as_accumulator(one, tuple([cb.where(index == 0, a, b) for a, b in pairs]))
    finished = two if operation.finish is None else operation.finish(two, cb.isize(index))
    return form_of(two), form_of(finished)


def _describe(form: ValueForm) -> str:
    return f"a tuple of {len(form.dtypes)}" if form.container else "a scalar"


def _require_alike(lifted: ValueForm, combined: ValueForm) -> None:
    if _describe(lifted) != _describe(combined):
        raise TypeError(f"combine gives {_describe(combined)} from two of {_describe(lifted)}")


def accumulation_of(
    operation: Reduction, value: Any, index: DType, target: TargetProperties, float_type: DType
) -> Accumulation:
    """`operation` on values of the type, or tuple of types, `value`."""

    def summarise(form: ValueForm, results: ValueForm) -> Accumulation:
        identity = _scalars(operation.identity)
        if len(identity) != len(form.dtypes):
            raise TypeError(
                f"the identity is {operation.identity!r}, but an accumulator is {_describe(form)}"
            )
        identity = tuple(map(cast, identity, form.dtypes))
        return Accumulation(operation, hints_of(operation), form, identity, results)

    subject, dtypes = (operation, isinstance(value, tuple)), (*_scalars(value), index)
    found: Accumulation = expand_for_types(
        _infer_reduction, subject, dtypes, target, float_type, summarise
    )
    return found
