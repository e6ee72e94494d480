"""Make `torch.compile` break its graph at any call of Cubelet, and run that call as it is.

Dynamo would otherwise trace Cubelet's own Python, where tensors are addresses. Its public switch,
`torch.compiler.disable`, needs PyTorch imported and adds a microsecond to each call. So the package
is registered with Dynamo once, when that is imported, and a launch pays nothing.
"""

from __future__ import annotations

import importlib
import logging
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

_DYNAMO = "torch._dynamo"


def hide_from_dynamo() -> None:
    """Register the package now if Dynamo is imported, and otherwise when it is."""
    if _DYNAMO in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _ImportHook())


class _ImportHook:
    """Finds Dynamo through the other finders, and registers the package once it has loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _DYNAMO:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _DYNAMO:
                    _register()

            loader.exec_module = exec_module
        return spec


def _register() -> None:
    package = sys.modules["cubelet"]
    for name in package.__all__:  # Some are loaded on first use.
        getattr(package, name)
    try:
        importlib.import_module(f"{_DYNAMO}.trace_rules").add("cubelet")
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        with_its_callees = frames._FrameExecStrategy(skip, skip)
        for code in _code_of_package():
            frames.set_code_exec_strategy(code, with_its_callees)
    except (ImportError, AttributeError, TypeError) as error:  # PyTorch's import must not fail.
        logging.getLogger("cubelet").info("torch.compile may trace into Cubelet: %r", error)


def _code_of_package() -> Iterator[CodeType]:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "cubelet":
            for value in list(vars(module).values()):
                for member in vars(value).values() if isinstance(value, type) else (value,):
                    if isinstance(member, FunctionType) and _is_ours(member):
                        yield member.__code__


def _is_ours(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).partition(".")[0] == "cubelet"
