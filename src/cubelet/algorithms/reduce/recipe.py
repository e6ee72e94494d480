"""An operation with every type chosen, for one device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cubelet.algorithms.elementwise import working_float
from cubelet.algorithms.reduce.accumulation import (
    Accumulation,
    accumulation_of,
    counted,
    element_type,
)
from cubelet.algorithms.reduce.complex_pairs import OnParts, complex_result
from cubelet.algorithms.reduce.operations import (
    OPERATIONS,
    ReduceOperationConfig,
    Types,
    reduction_of,
    types_of,
)
from cubelet.dtypes import DType, f32, i32, i64, integer_type
from cubelet.errors import KernelCompileError, LaunchError
from cubelet.runtime import BufferView, ComputeClient

_LONGEST_FOR_I32 = 1 << 30  # `topk` keeps one more bit with each index.


@dataclass(frozen=True)
class Recipe:
    client: ComputeClient
    config: ReduceOperationConfig
    types: Types
    function: Callable[..., Any] | None
    """Makes an element from one value of each input."""
    float_type: DType
    count: int
    """How many elements make one output, over all launches."""
    is_masked: bool = False
    """`function` gives a tuple, whose last item says whether the element counts."""
    count_type: DType | None = None
    """The type in which to count the elements, if `count` is only the most that there may be."""
    initial: tuple[BufferView, ...] = ()
    """The parts of one more element, which every output takes in."""

    @property
    def runs_users_code(self) -> bool:
        return self.function is not None or not isinstance(self.config.operation, str)

    @property
    def index_type(self) -> DType:
        short = isinstance(self.config.operation, str) and self.count < _LONGEST_FOR_I32
        return i32 if short else integer_type(self.client.target.index_bits, signed=True)

    @cached_property
    def accumulation(self) -> Accumulation:
        reduction = reduction_of(self.config, self.types)
        target = self.client.target
        found = accumulation_of(
            reduction, self.types.accumulator, self.index_type, target, self.float_type
        )
        if found.hints.reads_index and self.count >= _LONGEST_FOR_I32 and self.index_type is i32:
            raise LaunchError(
                f"{self.config.name} would number {self.count} elements, but "
                f"{self.client.device} can number only {_LONGEST_FOR_I32 - 1}"
            )
        count_type = self.index_type if self.is_masked else self.count_type
        return counted(found, count_type) if count_type and found.hints.reads_count else found

    @property
    def accumulates_error(self) -> bool:
        """Whether long chains of `combine` would cost accuracy that shows."""
        accumulation = self.accumulation
        return accumulation.hints.rounds and f32 in accumulation.form.dtypes

    @property
    def result_types(self) -> tuple[DType, ...]:
        output = self.types.output
        return self.accumulation.results.dtypes if output is None else (output,)

    def with_accumulator(self, dtype: DType | tuple[DType, ...]) -> Recipe:
        return replace(self, types=self.types._replace(accumulator=dtype))

    def for_parts_of(self, length: int) -> Recipe:
        """The same, with a narrower accumulator if so few elements cannot overflow it."""
        operation, element = OPERATIONS.get(self.config.name), self.types.input
        if operation is None or not operation.adds or isinstance(element, tuple):
            return self
        if element.is_float or element.bits > 16 or self.initial:
            return self
        wider = self.types.accumulator.bits > 32 or self.types.accumulator.is_float
        return self.with_accumulator(i32) if wider and length << element.bits <= i32.max else self


def widest_index(client: ComputeClient) -> DType:
    return i64 if i64 in client.properties.element_types else i32


def recipe_for(
    client: ComputeClient,
    config: ReduceOperationConfig,
    function: Callable[..., Any] | None,
    dtypes: tuple[DType, ...],
    count: int,
    dtype: DType | None = None,
    out: DType | None = None,
    is_masked: bool = False,
) -> Recipe:
    """The recipe for inputs of the types `dtypes`. `dtype` and `out` are the caller's."""
    if any(given is not None and given.is_record for given in (*dtypes, dtype, out)):
        raise TypeError(f"{config.name} does not take records; pass one field, as in x['mass']")
    float_type = working_float(dtypes, client.target)
    element: Any = (
        element_type(function, dtypes, client.target, float_type) if function else dtypes[0]
    )
    if is_masked:
        *scalars, mask = element
        element = scalars[0] if len(scalars) == 1 else tuple(scalars)
        if not mask.is_bool:
            raise TypeError(
                f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the "
                "rule 'safe'"
            )
    paired, are_complex = (
        complex_result(config.name, element, dtype, out),
        tuple(t.is_complex for t in dtypes),
    )
    if paired or any(are_complex):
        function = OnParts(function, are_complex, paired is not None)
    parts = paired and (paired.part, paired.part)
    types = Types(parts, parts, paired) if paired else types_of(config, element, dtype)
    if dtype is None and out is not None and out.is_float:
        output = types.output
        if output is not None and output.is_float and out.bits > output.bits:
            types = types_of(config, element, out)
    operation = OPERATIONS.get(config.name)
    if operation is not None and operation.gives_indices:
        index = widest_index(client)
        types = Types(types.input, index if operation.adds else types.accumulator, index)
    for needed in (types.accumulator, types.output):
        if isinstance(needed, DType) and needed.part not in client.properties.element_types:
            raise KernelCompileError(
                f"{config.name} of {element} is computed in {needed}, which {client.device} "
                "lacks; pass a narrower dtype="
            )
    return Recipe(client, config, types, function, float_type, count, is_masked)
