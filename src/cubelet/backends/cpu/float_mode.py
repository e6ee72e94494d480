"""LLVM text that reads and sets a thread's floating-point mode: rounding, flushing and traps.

Libraries change the mode (`torch.set_flush_denormal`, anything linked with `-ffast-math`), and a
new thread inherits it. The control register is the same under every operating system.
"""

from __future__ import annotations

from typing import NamedTuple


class _Register(NamedTuple):
    controls: int
    """The bits that bear on a result. The others record exceptions, or are reserved."""
    default: int
    """Round to nearest, keep subnormals, and trap nothing."""
    functions: str


_MXCSR = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal i64 @float_mode() {
  %place = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %place)
  %bits = load i32, ptr %place
  %mode = zext i32 %bits to i64
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) {
  %place = alloca i32
  %bits = trunc i64 %mode to i32
  store i32 %bits, ptr %place
  call void @llvm.x86.sse.ldmxcsr(ptr %place)
  ret void
}"""
_FPCR = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal i64 @float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}"""
_NO_REGISTER = """
define internal i64 @float_mode() { ret i64 0 }
define internal void @set_float_mode(i64 %mode) { ret void }"""

_REGISTERS = {
    "x86_64": _Register(0xFFC0, 0x1F80, _MXCSR),
    "aarch64": _Register(0x07FF_FFFF, 0, _FPCR),
}


def constants(architecture: str) -> dict[str, object]:
    """What a `.ll` file needs to run code in the default mode."""
    controls, default, functions = _REGISTERS.get(architecture, _Register(0, 0, _NO_REGISTER))
    return {"FLOAT_CONTROLS": controls, "DEFAULT_FLOAT_MODE": default, "FLOAT_MODE": functions}
