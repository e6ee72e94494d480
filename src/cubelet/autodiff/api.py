"""`grad`, `value_and_grad`, `vjp`, `stop_gradient` and `checkpoint`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from cubelet.array import DeviceArray, Unevaluated, asarray
from cubelet.autodiff.program import Recording
from cubelet.autodiff.structures import map_leaves
from cubelet.autodiff.tape import Tape
from cubelet.frontend.calls import SUBSTITUTES
from cubelet.language import gradients as in_kernels
from cubelet.language.context import active
from cubelet.runtime.contract.watchers import taping

P = ParamSpec("P")
T = TypeVar("T")


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Make a function that gives the gradient of one that launches kernels.

    The gradient is right, or there is an error that names the line.

    Parameters
    ----------
    function : callable
        It gives one float, as a `DeviceArray` with a single element.
    argnums : int or sequence of ints
        Which positional arguments to differentiate by. Each is a float array of any kind, a
        Python float, or a tuple, list, dict or dataclass of them. `function` gets a copy of each
        array as a `DeviceArray`, and a float as a 0-d one.
    has_aux : bool
        `function` gives a pair, whose second part is passed on: `(gradient, aux)`.

    Returns
    -------
    callable
        It takes the arguments of `function`. Each gradient has the structure, the kind and the type
        of its argument. For a sequence of `argnums` there is a tuple of them.

    Raises
    ------
    GradientError
        If a value that carries a gradient goes where it cannot be followed, as to the host.
    TypeError
        If an argument to differentiate is not of floats, or the result is not one float.
    OutOfMemoryError
        If the tape outgrows memory. See `checkpoint`.

    Examples
    --------
    >>> cb.grad(lambda x: cb.sum(x * x))(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Make a function that gives both the value and the gradient of another, from one run.

    Parameters
    ----------
    function, argnums, has_aux
        As for `grad`.

    Returns
    -------
    callable
        It takes the arguments of `function`, and gives `(value, gradient)`. The value is of the
        kind of the first differentiated array. With `has_aux`, it is the pair `(value, aux)`.

    Raises
    ------
    GradientError, OutOfMemoryError
        As `grad` does.

    Examples
    --------
    >>> cb.value_and_grad(lambda a, b: a * a * b, argnums=(0, 1))(3.0, 2.0)
    (18.0, (12.0, 9.0))
    """
    _require_callable(function)
    is_one = not isinstance(argnums, Sequence)
    places = [operator.index(k) for k in (argnums if isinstance(argnums, Sequence) else [argnums])]

    @functools.wraps(function, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        recording = Recording(function, args, kwargs, _checked(places, len(args)))
        result = recording.result
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(f"with has_aux, the function must give a pair, not {result!r}")
        gradients = recording.gradient_of(result[0] if has_aux else result)
        return recording.value, gradients[0] if is_one else gradients

    return value_and_gradient


def vjp(
    function: Callable[..., Any], /, *args: Any
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Call a function, and give its result and its pullback.

    Parameters
    ----------
    function : callable
        It gives an array, or a tuple, list, dict or dataclass of them.
    *args
        All are differentiated, as by `grad`.

    Returns
    -------
    result
        In the kind of the first argument.
    pullback : callable
        It takes a cotangent with the result's structure and shapes, where `None` stands for zeros,
        and gives a tuple with the gradient of each argument. It may be called many times, whatever
        has been written to the arrays since.

    Raises
    ------
    GradientError, OutOfMemoryError
        As `grad` does.

    Examples
    --------
    >>> result, pullback = cb.vjp(cb.cumsum, np.ones(3))
    >>> result, pullback(np.array([0.0, 1.0, 0.0]))
    (array([1., 2., 3.]), (array([1., 1., 0.]),))
    """
    _require_callable(function)
    recording = Recording(function, args, {}, range(len(args)))
    return recording.value, recording.pullback()


def stop_gradient(value: T) -> T:
    """The same value, which carries no gradient. It works in kernels and on the host.

    Parameters
    ----------
    value : number, array or cb.map, or a tuple, list, dict or dataclass of them
        What is to count as a constant.

    Returns
    -------
    object
        The same structure. On the host each `DeviceArray` in it is a copy, which may be read.

    Examples
    --------
    >>> cb.grad(lambda x: x * cb.stop_gradient(x).item())(3.0)
    3.0
    """
    if active() is not None:  # Python is running a helper for a kernel.
        return in_kernels.stop_gradient(value)  # type: ignore[no-any-return]
    tape = taping()

    def copies() -> Any:
        return map_leaves(_copied, value)

    return tape.call(copies) if isinstance(tape, Tape) else copies()  # type: ignore[no-any-return]


SUBSTITUTES[id(stop_gradient)] = lambda flow, value: in_kernels.stop_gradient(value)


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, DeviceArray):
        return leaf.astype(leaf.dtype)
    return asarray(leaf) if isinstance(leaf, Unevaluated) else leaf


def checkpoint(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function keep only the arrays that it starts from, and recompute the rest.

    Under a gradient, the backward pass makes its launches a second time. Its Python runs once, and
    it may write to any array. Elsewhere it is just `function`. For `n` steps, runs of about
    `sqrt(n)` need the least memory; checkpoints may also be nested.

    Parameters
    ----------
    function : callable
        Python that launches kernels. It may take and give anything.

    Returns
    -------
    callable
        It takes the same arguments, and gives the same result.

    Raises
    ------
    TypeError
        If `function` is not callable.

    Examples
    --------
    >>> @cb.checkpoint
    ... def halve_ten_times(x):
    ...     for _ in range(10):
    ...         x *= 0.5
    ...     return x
    >>> cb.grad(lambda x: halve_ten_times(x) * 1024)(3.0)
    1.0
    """
    _require_callable(function)

    @functools.wraps(function, updated=())
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> T:
        tape = taping()
        if not isinstance(tape, Tape):
            return function(*args, **kwargs)
        with tape.segment():
            return function(*args, **kwargs)

    return checkpointed


def _require_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"expected a function, not a {type(function).__name__}")


def _checked(places: Sequence[int], count: int) -> list[int]:
    for place in places:
        if not -count <= place < count:
            raise TypeError(
                f"argnums asks for argument {place}, but the call has {count} positional ones"
            )
    found = [place % count for place in places]
    if len(set(found)) < len(found):
        raise ValueError(f"argnums names an argument twice: {tuple(places)}")
    return found
