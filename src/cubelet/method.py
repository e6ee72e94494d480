"""A kernel that is looked up on an object, whose launches pass that object as `self`."""

from __future__ import annotations

from typing import Any

from cubelet.frontend import Function
from cubelet.runtime.cache.task import KernelTask


class Method:
    """What `obj.step` is, where `step` is a `Kernel` whose first parameter is `self`."""

    __slots__ = ("__self__", "_kernel")

    def __init__(self, kernel: Any, instance: Any) -> None:
        self._kernel, self.__self__ = kernel, instance

    def forall(self, shape: int | range | tuple[int | range, ...]) -> MethodLaunch:
        """As `Kernel.forall`."""
        return MethodLaunch(self, self._kernel._as_method.forall(shape))

    def __getitem__(self, grid: tuple[Any, Any]) -> MethodLaunch:
        return MethodLaunch(self, self._kernel._as_method[grid])

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._kernel()  # This raises the error that asks for a grid.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, (self._kernel, self.__self__)

    def __repr__(self) -> str:
        return f"<kernel {self._kernel.name} of a {type(self.__self__).__name__}>"


class MethodLaunch:
    """A method with its grid. Call it with the other arguments, or with `self` too."""

    __slots__ = ("_launch", "_method")

    def __init__(self, method: Method, launch: Any) -> None:
        self._method, self._launch = method, launch

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        launch, args = self._resolved(args, kwargs)
        launch(*args, **kwargs)

    def task(self, /, *args: Any, **kwargs: Any) -> KernelTask:
        """What a call with these arguments would compile. Nothing runs."""
        launch, args = self._resolved(args, kwargs)
        task: KernelTask = launch.task(*args, **kwargs)
        return task

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Say how a call with these arguments would run, as `Launch.explain` does."""
        launch, args = self._resolved(args, kwargs)
        text: str = launch.explain(*args, **kwargs)
        return text

    def __repr__(self) -> str:
        return repr(self._launch)

    def _resolved(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        kernel, instance = self._method._kernel, self._method.__self__
        if _leaves_out_self(kernel.function, instance, args, kwargs):
            return self._launch, (instance, *args)
        return self._launch._with_kernel(kernel), args


def _leaves_out_self(
    function: Function, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """Whether a launch of `instance`'s kernel expects `instance` to be passed for it."""
    count = function.python.__code__.co_argcount
    if "self" in kwargs:
        return False
    if len(args) + len(kwargs) < count and not (args and type(args[0]) is type(instance)):
        return True
    if not _binds(function, args, kwargs):
        return True
    is_passed = bool(args) and isinstance(args[0], type(instance))
    return not is_passed and _binds(function, (instance, *args), kwargs)


def _binds(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        function.signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
