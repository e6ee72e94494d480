"""A whole WGSL module: the bindings, the kernel's body, and an entry point that reports faults.

Group 0 binds the arrays, then the fault record, then the info block. A unit keeps its first fault
in private variables, and writes it to the record when it ends, so that each check stays small.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cubelet.backends.wgpu import faults, operations, planes
from cubelet.backends.wgpu.barriers import plane_barriers
from cubelet.backends.wgpu.bindings import Slot
from cubelet.backends.wgpu.dialect import WgslPrinter
from cubelet.backends.wgpu.features import Features
from cubelet.backends.wgpu.info import HEADER
from cubelet.backends.wgpu.scalars import from_bits
from cubelet.backends.wgpu.storage import WgslArray
from cubelet.ir import WRITES, Access, Buffer, Op, Program, Space, walk
from cubelet.passes.uniformity import is_barrier

ENTRY = "main"
GUARANTEED_UNITS = 256
"""Any pipeline can run a cube of this size. Metal may silently skip a larger one, so such a shader
sets its fault record's flag when it is given no cubes, to show that it ran."""

_FUNCTIONS = {
    found[1]: found[0]
    for found in re.finditer(
        r"^fn (\w+).*?^}", operations.FUNCTIONS + planes.FUNCTIONS, re.M | re.S
    )
}
_BUILT_INS = {
    "unit": ("local_invocation_index", "u32"),
    "group": ("workgroup_id", "vec3<u32>"),
    "groups": ("num_workgroups", "vec3<u32>"),
    "lane": ("subgroup_invocation_id", "u32"),
    "plane_dim": ("subgroup_size", "u32"),
}
# llvmpipe keeps a loop going for the lanes that pad a cube's last plane, through barriers too.
_SKIP_PADDING = "  if (unit + zero >= {units}u) {{ return; }}\n"
# It has one budget for all of a unit's loops. If that is spent, this one is cut short too.
_LOOP_PROBE = f"""\
  var turns = 0u;
  while (turns < zero + 2u) {{ turns++; }}
  if (turns != 2u && site == 0u) {{ site = {faults.LOOP_CUT_SHORT}u; }}
"""


def print_shader(program: Program, features: Features, slots: Sequence[Slot]) -> str:
    """`program` ends with its fault record, and `slots` says where the other arrays are bound."""
    *arrays, record = program.arguments
    slot_of = dict(zip(arrays, slots, strict=True))
    slot_of[record] = Slot(len({slot.binding for slot in slots}), writable=True)
    accesses = [s for s in program.statements() if isinstance(s, Access)]
    storage, declarations = _declare_arrays(program, features, slot_of, accesses)

    printer = WgslPrinter(program, features, storage)
    fields = [f"{name}: u32" for name in (*HEADER, *(f"start{k}" for k in range(len(arrays))))]
    body = ""
    for parameter in program.parameters:
        name, dtype = printer.name(parameter.value), parameter.value.type
        word = f"u{max(dtype.bits, 32)}"
        fields.append(f"{name}: {word}")
        body += f"  let {name} = {from_bits(_opaque(f'info.{name}', word, features), dtype)};\n"
    body += printer.body()

    polled = any(access.buffer is record for access in accesses)
    functions = [_fault_function(count, polled) for count in sorted(printer.reported_counts)]
    if "sync_cube()" in body:
        ordered = "storageBarrier(); " if _barriers_order_arrays(program, slot_of) else ""
        functions.append(f"fn sync_cube() {{ {ordered}workgroupBarrier(); }}")
    code = "\n".join([*_called_functions(body), *functions, f"fn run() {{\n{body}}}"])
    probed = features.llvmpipe and re.search(r"\b(loop|for) ", code) is not None
    reported = max(printer.reported_counts, default=0)
    steps = "  run();\n"
    if probed:
        steps = _SKIP_PADDING.format(units=program.units) + steps + _LOOP_PROBE
    if probed or printer.reported_counts:
        steps += _publish(reported)
    return "\n".join(
        [
            f"struct Info {{ {', '.join(fields)} }}",
            *declarations,
            f"@group(0) @binding({slot_of[record].binding + 1}) var<uniform> info: Info;",
            "var<private> site: u32;",
            *(f"var<private> reported{k}: i32;" for k in range(reported)),
            code,
            _entry_point(program, features, code, steps),
        ]
    )


def _declare_arrays(
    program: Program, features: Features, slot_of: dict[Buffer, Slot], accesses: list[Access]
) -> tuple[dict[Buffer, WgslArray], list[str]]:
    names = {
        buffer: f"array{slot_of[buffer].binding}" if buffer in slot_of else f"memory{k}"
        for k, buffer in enumerate(program.buffers)
    }
    record = program.arguments[-1]
    names[record] = "record"
    ops: defaultdict[str, set[Op]] = defaultdict(set, record={Op.ATOMIC_STORE})
    for access in accesses:
        ops[names[access.buffer]].add(access.op)
    if features.subgroups and plane_barriers(program):
        for buffer, name in names.items():
            if ops[name] & WRITES and buffer.type.bits <= features.target.atomic_bits:
                ops[name].add(Op.ATOMIC_LOAD)
    storage = {b: WgslArray.of(name, b, ops[name], features) for b, name in names.items()}
    # Metal allows 31 workgroup variables, and each inlined collective brings an array.
    pools: dict[str, tuple[str, int]] = {}
    for buffer in program.buffers_in(Space.SHARED):
        own = storage[buffer]
        name, words = pools.get(own.element, (own.name, 0))
        storage[buffer] = replace(own, name=name, first=words * own.packing)
        pools[own.element] = name, storage[buffer].end(buffer)
    declarations = {}
    for buffer, array in storage.items():
        slot = slot_of.get(buffer)
        where = "" if slot is None else f"@group(0) @binding({slot.binding}) "
        declarations[array.name] = where + array.declaration(buffer, slot is None or slot.writable)
    return storage, list(declarations.values())


def _called_functions(code: str) -> list[str]:
    """Only these are printed, since the others may use types that the adapter lacks."""
    called: dict[str, str] = {}
    pending = [code]
    for text in pending:
        for name in re.findall(r"(\w+)\(", text):
            if name in _FUNCTIONS and name not in called:
                called[name] = _FUNCTIONS[name]
                pending.append(_FUNCTIONS[name])
    return list(called.values())


def _barriers_order_arrays(program: Program, slot_of: dict[Buffer, Slot]) -> bool:
    """Whether an array that the kernel writes may be touched before one of its barriers."""
    touched = False
    for statement in program.root.body:
        inside = list(walk([statement]))
        buffers = {s.buffer for s in inside if isinstance(s, Access)}
        touched |= any(b.space is Space.GLOBAL and slot_of[b].writable for b in buffers)
        if touched and any(map(is_barrier, inside)):
            return True
    return False


def _fault_function(count: int, polled: bool) -> str:
    parameters = "".join(f", n{k}: i32" for k in range(count))
    keep = "".join(f" reported{k} = n{k};" for k in range(count))
    if polled:
        keep += f" atomicStore(&record[{faults.FLAG}], 1u);"
    return f"fn fault{count}(at: u32{parameters}) {{ if (site == 0u) {{ site = at;{keep} }} }}"


def _publish(reported: int) -> str:
    words = {faults.FLAG: "1u", faults.TAG: "info.tag", faults.SITE: "site"}
    words |= {faults.REPORTED + k: f"bitcast<u32>(reported{k})" for k in range(reported)}
    stores = "".join(f"    atomicStore(&record[{k}], {word});\n" for k, word in words.items())
    return f"""\
  if (site == 0u) {{ return; }}
  {faults.CLAIM} {{
{stores}  }}
"""


def _opaque(text: str, word: str, features: Features) -> str:
    """llvmpipe searches, in exponential time, for conditions that depend on uniforms alone."""
    return f"({text} ^ {word}(zero))" if features.llvmpipe else text


def _entry_point(program: Program, features: Features, code: str, steps: str) -> str:
    # naga allows the subgroup built-ins only in workgroups of one dimension.
    used = {"unit", "group", "groups", *re.findall(r"\b(?:lane|plane_dim)\b", code)}
    given = {name: found for name, found in _BUILT_INS.items() if name in used}
    parameters = ", ".join(f"@builtin({of}) my_{name}: {t}" for name, (of, t) in given.items())
    variables = "".join(f"var<private> {name}: {t};\n" for name, (_, t) in given.items())
    answer = f"if (count.x == 0u) {{ atomicStore(&record[{faults.FLAG}], 1u); }} "
    answer *= program.units > GUARANTEED_UNITS
    return f"""{variables}var<private> cube: u32;
var<private> count: vec3<u32>;
var<private> zero: u32;
@compute @workgroup_size({program.units})
fn {ENTRY}({parameters}) {{
  {" ".join(f"{name} = my_{name};" for name in given)}
  zero = info.zero & groups.x;
  count = {_opaque("vec3(info.count_x, info.count_y, info.count_z)", "vec3", features)};
  cube = group.x + groups.x * (group.y + groups.y * group.z);
  if (cube >= count.x * count.y * count.z) {{ {answer}return; }}
{steps}}}
"""
