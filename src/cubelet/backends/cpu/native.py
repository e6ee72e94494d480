"""Load the `.ll` files beside this one: the parts of a launch that Python is too slow for.

They are LLVM text with two additions, which keep them in step with their Python halves.
`%job->stop` is the address of the field `stop` in the record that `%job` points to, and `$NAME` is
a constant. They call CPython's C API, whose threads, locks and clock work on every platform.
"""

from __future__ import annotations

import ctypes
import itertools
import pkgutil
import re
from collections.abc import Mapping, Sequence
from string import Template

from cubelet.backends.cpu import llvm
from cubelet.backends.cpu.jit import Library
from cubelet.backends.cpu.machine import find_machine
from cubelet.runtime.cache.disk import build_cached
from cubelet.runtime.contract.compiler import CompiledKernel

Records = Mapping[str, type[ctypes.Structure]]


def words(names: str) -> list[tuple[str, type[ctypes.c_int64]]]:
    """The fields of a record, where each is a number or an address."""
    return [(name, ctypes.c_int64) for name in names.split()]


def keep_forever(value: object) -> None:
    """For what native code may use until the process ends, after modules are torn down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def load(
    files: Sequence[str],
    level: int,
    records: Records,
    constants: Mapping[str, object],
    imports: Mapping[str, int],
) -> Library:
    """`level` is LLVM's. `records` gives the layout for each name on the left of a `->`."""
    template = "".join(_read(name) for name in files)
    text = _expand_fields(Template(template).substitute(constants), records)
    host = find_machine("host")
    compiled = build_cached(
        (text, str(host), str(level)),
        lambda: CompiledKernel("", llvm.object_code(text, host, level)),
    )
    assert compiled.binary is not None
    python_api = {
        symbol: ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value or 0
        for symbol in re.findall(r"^declare .*@(_?Py\w+)", text, re.MULTILINE)
    }
    exports = re.findall(r"^define \w+ @(\w+)", text, re.MULTILINE)
    return Library(compiled.binary, exports, python_api | dict(imports))


def _read(name: str) -> str:
    """Through the package's loader, since it may lie in a zip file."""
    return (pkgutil.get_data(__name__, name) or b"").decode()


def _expand_fields(text: str, records: Records) -> str:
    lines, serials = [], itertools.count()

    def address(match: re.Match[str]) -> str:
        pointer, field = match.groups()
        name, offset = f"%field.{next(serials)}", getattr(records[pointer], field).offset
        lines.append(f"  {name} = getelementptr i8, ptr %{pointer}, i64 {offset}")
        return name

    for line in text.splitlines():
        code = line.partition(";")[0]
        lines.append(re.sub(r"%(\w+)->(\w+)", address, code) if "->" in code else code)
    return "\n".join(lines)
