"""The WGSL of the maths functions, built as C++ with fast maths, which is how Metal compiles."""

import ctypes
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import cubelet as cb
from tests.stdlib.test_maths import REFERENCES, ULP_LIMITS, problem, public, ulp_errors

_PRELUDE = """
typedef float f32; typedef int i32; typedef unsigned u32;
template <class To, class From> To bitcast(From x) { return __builtin_bit_cast(To, x); }
template <class T> T select(T no, T yes, bool condition) { return condition ? yes : no; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
inline f32 min(f32 a, f32 b) { return __builtin_fminf(a, b); }
inline f32 max(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
#define abs __builtin_fabsf
#define fma __builtin_fmaf
#define sqrt __builtin_sqrtf
#define round __builtin_rintf
#define floor __builtin_floorf
#define trunc __builtin_truncf
#define countLeadingZeros(x) decltype(x)((x) ? __builtin_clz(x) : 32)
#define let auto
struct { u32 start0, start1, start2; } info;
f32 *array0, *array1, *array2;
u32 zero, cube, unit;
"""
_ENTRY = """
extern "C" void apply(f32* x, f32* y, f32* out, u32 count) {
  array0 = x, array1 = y, array2 = out;
  for (cube = 0; cube < count; cube++) run();
}
"""
_TO_CPP = {
    r"^var<private> (\w+) = array<(\w+), \d+>\((.*)\);": r"\2 \1[] = {\3};",
    r"^fn (\w+)\((.*)\) -> (\w+)": r"static \3 \1(\2)",
    r"^fn ": "static void ",
    r"\b(?:let |var )?(\w+): (\w+)": r"\2 \1",
    r"\b(\d+)i\b": r"\1",
    r"\bloop \{": "for (;;) {",
    r"switch 0 \{ default \{": "switch (0) { default: {",
    r"info\.v\d+": "0u",  # The extents, which a kernel with no checks does not use.
}


@cb.kernel(checked=False)
def apply_all(x, y, out, functions: cb.Comptime[tuple], count: cb.Comptime[int]):
    i = cb.CUBE_POS
    for k, (function, arity) in enumerate(functions):
        at = k * count + i
        out[at] = function(x[at]) if arity == 1 else function(x[at], y[at])


def as_cpp(wgsl):
    kept = re.findall(r"^var<private> \w+ = .*?;$|^fn (?!main\b).*?^}", wgsl, re.M | re.S)
    text = "\n".join(kept)
    for pattern, replacement in _TO_CPP.items():
        text = re.sub(pattern, replacement, text, flags=re.M)
    # WGSL may use a function before its definition.
    declarations = "".join(f"{head};\n" for head in re.findall(r"^(static .*) \{$", text, re.M))
    return _PRELUDE + declarations + text + _ENTRY


@pytest.mark.parametrize("compiler", ["clang++", "g++"])
def test_maths_keeps_its_accuracy_and_special_values_under_fast_maths(compiler, tmp_path):
    if shutil.which(compiler) is None:
        pytest.skip(f"not installed: {compiler}")
    problems = {name: problem(name, np.float32) for name in REFERENCES}
    count = max(len(expected) for _, expected, _ in problems.values())
    x, y, out = np.ones((3, len(problems), count), np.float32)
    for k, (operands, expected, _) in enumerate(problems.values()):
        x[k, : len(expected)], y[k, : len(expected)] = operands[0], operands[-1]
    functions = tuple((public(name, None), len(found[0])) for name, found in problems.items())
    task = apply_all[count, 1].task(x.ravel(), y.ravel(), out.ravel(), functions, count)

    # Linking with -ffast-math would make this whole process flush subnormals. Unlike a GPU's,
    # x86's estimates of a reciprocal are too coarse to use.
    options = ["-O2", "-ffast-math", "-fPIC", "-w", "-std=c++17"]
    options += ["-mrecip=none"] * (platform.machine() == "x86_64")
    source, built, library = (tmp_path / f"maths.{end}" for end in ("cpp", "o", "so"))
    source.write_text(as_cpp(task.compile("wgpu:core").source))
    subprocess.run([compiler, *options, "-c", source, "-o", built], check=True)
    subprocess.run([compiler, "-shared", built, "-o", library], check=True)
    ctypes.CDLL(str(library)).apply(*(a.ctypes for a in (x, y, out)), count)

    failures = []
    for (name, (operands, expected, rest)), row in zip(problems.items(), out, strict=True):
        actual = row[: len(expected)]
        errors = ulp_errors(actual, expected, rest)
        if errors[worst := errors.argmax()] > ULP_LIMITS[name]:
            wrong = (errors > ULP_LIMITS[name]).sum()
            at = ", ".join(map(str, operands[:, worst]))
            failures.append(
                f"{name}({at}) gave {actual[worst]}, not {expected[worst]}; {wrong} are wrong"
            )
    assert not failures, "\n".join(failures)
