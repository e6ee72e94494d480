"""`@cb.ufunc`: a function of scalars, or of a few axes, as a function of whole arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from cubelet.algorithms.ufuncs.calls import Caller
from cubelet.algorithms.ufuncs.schedule import Options
from cubelet.algorithms.ufuncs.signature import Signature
from cubelet.frontend import Function
from cubelet.language.context import active
from cubelet.specialisation import checked_flag


class Ufunc(Function):
    """What `ufunc` returns. To kernels it is a helper like any other."""

    def __init__(
        self, python: FunctionType, options: Options, scope: dict[str, Any] | None = None
    ) -> None:
        super().__init__(python, scope)
        self._caller = Caller(options)
        self.is_elementwise = options.signature is None

    def __call__(self, /, *args: Any, out: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        """Apply the function to arrays, which broadcast.

        Parameters
        ----------
        *args, **kwargs : array, cb.map or number
            The inputs. With a signature, the outputs may follow them in place of `out`.
        out : array or tuple, optional
            An array or `None` for each result. It may overlap an input.
        dtype : dtype or tuple of dtypes, optional
            The types of the results.

        Returns
        -------
        array, or a tuple of them
            `out`, or else new arrays of the inputs' kind and memory order.

        Raises
        ------
        ValueError
            If the shapes do not broadcast or fit the signature, or `out` is read-only.
        TypeError
            If an input is missing, or the cast to `out` breaks NumPy's `same_kind` rule.

        Examples
        --------
        >>> @cb.ufunc
        ... def halve(x):
        ...     return x / 2
        >>> halve(np.array([1.0, 5.0]), dtype=cb.i32)
        array([0, 2], dtype=int32)
        """
        if not kwargs:
            for dispatcher in self._caller.dispatchers:
                if (result := dispatcher(self, args, out, dtype)) is not None:
                    return result
        if active() is not None:  # Python is running a helper for a kernel.
            return super().__call__(*args, **kwargs, **({} if out is None else {"out": out}))
        operands, out = self._bind(args, kwargs, out)
        call = self._caller.call_slowly if operands is args else self._caller.call
        return call(self, operands, out, dtype)

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
    ) -> tuple[tuple[Any, ...], Any]:
        """The inputs in order, and the outputs, which a signature lets come after them."""
        signature, parameters = self._caller.options.signature, self.signature
        if signature is not None:
            count, every = len(signature.inputs), list(parameters.parameters.values())
            if len(args) > count:
                if out is not None or len(args) != count + len(signature.outputs):
                    raise TypeError(
                        f"{self.name} takes {count} inputs, and then {len(signature.outputs)} "
                        f"outputs or out=, but is given {len(args)} arguments"
                    )
                args, out = args[:count], args[count:]
            parameters = parameters.replace(parameters=every[:count])
        try:
            bound = parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"ufunc {self.name!r}: {error}") from None
        if bound.kwargs or signature is not None:
            bound.apply_defaults()
        if not bound.args or not kwargs.keys().isdisjoint(bound.kwargs):
            raise TypeError(f"ufunc {self.name!r} takes one or more inputs, none keyword-only")
        return (args if not kwargs and len(bound.args) == len(args) else bound.args), out

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (*super().__reduce__(), self._caller.options)

    def __repr__(self) -> str:
        signature = self._caller.options.signature
        return f"<ufunc {self.__qualname__}{'' if signature is None else f' {signature}'}>"


def _restore(restore: Callable[..., Function], arguments: tuple[Any, ...], options: Options) -> Any:
    """The module's own ufunc if the function came by reference, and otherwise a new one."""
    found = restore(*arguments)
    if isinstance(found, Ufunc) and found._caller.options == options:
        return found
    made = Ufunc(found.python, options, found.scope)
    made._texts, made.gradient = found._texts, found.gradient
    return made


@overload
def ufunc(function: Callable[..., Any], /) -> Ufunc: ...
@overload
def ufunc(
    function: Callable[..., Any],
    /,
    *,
    signature: str | None = None,
    fastmath: bool = False,
    fuse: bool = True,
) -> Ufunc: ...
@overload
def ufunc(
    *, signature: str | None = None, fastmath: bool = False, fuse: bool = True
) -> Callable[[Callable[..., Any]], Ufunc]: ...
def ufunc(
    function: Callable[..., Any] | None = None,
    /,
    *,
    signature: str | None = None,
    fastmath: bool = False,
    fuse: bool = True,
) -> Ufunc | Callable[[Callable[..., Any]], Ufunc]:
    """Make a function of scalars into a function of arrays, which broadcasts as NumPy's do.

    The result is called as `f(*inputs, out=None, dtype=None)`. It runs on the device of its inputs,
    and gives their kind of array in their memory order. `out` may overlap an input. In a kernel or
    a `cb.map` it is a helper.

    Parameters
    ----------
    function : function
        Kernel code. Leave it out to give options to the decorator.
    signature : str, optional
        Such as `"(n),()->(n)"`: the last axes of each operand, which the function sees whole. Its
        outputs are then its last parameters, and it writes them. They have the type `dtype`, or
        else the first input's. Without a signature, it returns a number or a tuple of them.
    fastmath, fuse : bool
        As for `cb.kernel`.

    Returns
    -------
    Ufunc
        Or a decorator that makes one, if there is no `function`.

    Raises
    ------
    TypeError
        If `function` is no Python function.
    ValueError
        If the signature is malformed, or does not match the function's parameters.

    Examples
    --------
    >>> @cb.ufunc
    ... def relu(x, leak):
    ...     return x if x > 0 else leak * x
    >>> relu(np.array([-2.0, 3.0]), 0.5)
    array([-1.,  3.])
    >>> @cb.ufunc(signature="(n)->()")
    ... def spread(a, out):
    ...     out[0] = a[len(a) - 1] - a[0]
    >>> spread(np.array([[1, 2, 4], [0, 5, 9]]))
    array([3, 9])
    """
    parsed = None if signature is None else Signature.parse(signature)
    flags = checked_flag("fastmath", fastmath), checked_flag("fuse", fuse)

    def decorate(python: Callable[..., Any]) -> Ufunc:
        if isinstance(python, Function):
            python = python.python
        if not inspect.isfunction(python):
            raise TypeError(
                f"@cb.ufunc takes a Python function, not {python!r}. It infers types, and takes "
                "a signature as signature="
            )
        count = python.__code__.co_argcount
        if parsed is not None and count != len(parsed.inputs) + len(parsed.outputs):
            raise ValueError(
                f"{python.__name__} has {count} parameters, but the signature {parsed} needs one "
                "for each input and then one for each output"
            )
        return Ufunc(python, Options(python.__name__, parsed, *flags))

    return decorate if function is None else decorate(function)
