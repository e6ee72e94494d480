"""Move cold, straight code into a function of its own, which all code with the same text shares.

LLVM then spends no time on it, and the kernel's own function is shorter.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from cubelet.backends.cpu.codegen.text import Assembler

_NAME = re.compile(r"%\w+")
_DEFINED = re.compile(r"^  (%\w+) = ", re.MULTILINE)


def call_cold(asm: Assembler, emit: Callable[[], None]) -> None:
    """The values that `emit` uses become parameters, and its constants stay in the text."""
    outer, asm.lines = asm.lines, []
    emit()
    text, asm.lines = "\n".join(asm.lines), outer
    own, names = set(_DEFINED.findall(text)), dict[str, str]()
    body = _NAME.sub(lambda match: names.setdefault(match[0], f"%n{len(names)}"), text)
    given = {name: asm.types.get(name, "ptr") for name in names if name not in own}
    parameters = ", ".join(f"{type} {names[name]}" for name, type in given.items())
    definition = f"({parameters}) cold noinline nounwind optnone {{\n{body}\n  ret void\n}}"
    name = asm.outlined.setdefault(definition, f"@cold{len(asm.outlined)}")
    asm.globals[name] = f"define internal void {name}{definition}"
    asm.emit(f"call void {name}({', '.join(f'{type} {name}' for name, type in given.items())})")
