"""The source that goes with a pickled kernel, since cloudpickle sends only bytecode.

It is that of all that the kernel reaches. A function that is passed as an argument is not reached,
so the script's or the notebook's other functions go too.
"""

from __future__ import annotations

import gc
import sys
import traceback
from collections import deque
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from cubelet.frontend.source import Texts, adopt_source, digest_of, receive, source_of_code
from cubelet.language.libraries import codes_within, is_foreign, package_of

_MOST_REACHED = 20_000
"""How many objects are searched for functions, nearest first. A kernel may hold a whole model."""
_MOST_UNREACHED = 2000
"""The same for what the script holds, on which every pickle of a kernel spends time."""


def texts_around(root: FunctionType) -> Texts:
    """The source of each function that may arrive in the same pickle as `root`."""
    sent = _sent_by_value()
    homes = sent if _is_importable(root, sent) else sent | {package_of(root.__module__)}
    modules = [root.__globals__, getattr(sys.modules.get("__main__"), "__dict__", {})]
    held = [scope for scope in modules if package_of(scope.get("__name__")) in homes]
    others = [(f.__code__, f.__globals__) for f in _functions(held, sent, _MOST_UNREACHED)]
    # The code that is running holds the lambdas that have no name.
    for innermost in sys._current_frames().values():
        others += [(frame.f_code, frame.f_globals) for frame, _ in traceback.walk_stack(innermost)]
    codes = [pair for pair in others if package_of(pair[1].get("__name__")) in homes]
    # These come last, so that they prevail over other definitions that have the same bytecode.
    codes += [(f.__code__, f.__globals__) for f in (*_functions([root], sent, _MOST_REACHED), root)]
    texts: Texts = {}
    for code, scope in codes:
        source = source_of_code(code, scope)
        if source.lines:
            for inner in codes_within(code):
                texts[digest_of(inner, scope)] = source.file, source.lines, source.suspect
    return texts


def unpack_texts(root: FunctionType, texts: Texts) -> None:
    """Give `root` and its helpers their source now, before another pickle can bring a rival."""
    receive(texts)
    for function in (root, *_functions([root], _sent_by_value(), _MOST_REACHED)):
        adopt_source(function, texts)


def find_by_name(module: str, qualname: str) -> Any:
    """What a name stands for in a module that has been imported, or `None`."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found


def _sent_by_value() -> set[str]:
    """The packages whose functions cloudpickle copies, though they have a name."""
    registry = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", tuple)
    return {"__main__", *map(package_of, registry())}


def _is_importable(value: FunctionType | type, sent: Container[str]) -> bool:
    module = getattr(value, "__module__", "builtins")
    return module == "builtins" or (
        package_of(module) not in sent and find_by_name(module, value.__qualname__) is value
    )


def _functions(roots: Iterable[Any], sent: Container[str], most: int) -> Iterator[FunctionType]:
    """The functions that would be pickled by value with `roots`, whatever holds them."""
    pending = deque(roots)
    seen = {id(root): root for root in pending}
    while pending:
        value = pending.popleft()
        if type(value) is FunctionType and not is_foreign(value.__globals__.get("__name__")):
            yield value
        if len(seen) >= most:
            continue
        for part in _parts(value, sent):
            # The collector ignores numbers and strings, and the containers that hold only those.
            if id(part) not in seen and (gc.is_tracked(part) or type(part) is np.ndarray):
                cls = type(part)
                is_code = cls is FunctionType or issubclass(cls, type)
                if not (is_code and _is_importable(part, sent)):
                    seen[id(part)] = part
                    pending.append(part)


def _parts(value: Any, sent: Container[str]) -> list[Any]:
    cls = type(value)  # A proxy may raise when `isinstance` asks for its class.
    if cls is FunctionType:
        names = [name for code in codes_within(value.__code__) for name in code.co_names]
        held = value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
        return [*map(value.__globals__.get, names), *held]
    if cls is ModuleType:
        return [vars(value)] if package_of(value.__name__) in sent else []
    if cls is np.ndarray:
        return list(value.flat[:_MOST_REACHED]) if value.dtype == object else []
    if cls is list or cls is tuple:
        return list(value[:_MOST_REACHED])
    # A kernel pickles itself with its own source, and without the code that it has loaded.
    packs_itself = package_of(cls.__module__) == "cubelet" and "__reduce__" in vars(cls)
    return [] if packs_itself or cls in (FrameType, CodeType) else gc.get_referents(value)
