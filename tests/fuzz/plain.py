"""Short `forall` kernels of the kinds that people write: stencils, row walks, scatters and so on.

They aim at what the cpu compiler assumes: edges of loops, dense axes, tiles and private copies.
Products are not fused, so that floats round exactly as they do on `sim`.
"""

import random
from dataclasses import dataclass, field

from tests.fuzz.cases import Case
from tests.fuzz.tree import Block, Node

_SHAPES = [(1,), (3,), (17,), (64,), (131,), (300,), (700,), (5, 3), (50, 3), (3, 50), (9, 37)]
_SHAPES += [(6, 64), (4, 150), (140, 5), (33, 8), (3, 4, 5), (2, 5, 70), (5, 47, 3), (40, 3, 6)]
_SHAPES += [(3, 70, 4), (70, 2)]
_TYPES = ("u8", "i8", "i16", "u16", "i32", "u32", "i64", "f32", "f32", "f64")


@dataclass
class _Kernel:
    rng: random.Random
    shape: tuple
    order: str
    arguments: dict = field(default_factory=dict)
    may_fault: bool = False

    @property
    def index(self):
        return [f"j{axis}" for axis in range(len(self.shape))]

    @property
    def own(self):
        return ", ".join(self.index)

    def pick(self, *options):
        return self.rng.choice(options)

    def name(self, letter, source):
        name = f"{letter}{10 + len(self.arguments)}"
        self.arguments[name] = source
        return name

    def number(self, value):
        """A constant, or an argument."""
        return str(value) if self.rng.random() < 0.5 else self.name("n", str(value))

    def array(self, letter, dtype, shape, special=False):
        rank, order = len(shape), self.order if self.rng.random() < 0.9 else self.pick(*"CFS")
        text = f"array({self.rng.randrange(1000)}, cb.{dtype}.dtype, {tuple(shape)}"
        if order == "F":
            text += f", order={tuple(range(rank))[::-1]}"
        elif order == "S":
            text += f", steps={tuple(self.pick(1, 1, 2, -1) for _ in shape)}"
        return self.name(letter, text + ", special=True" * special + ")")

    def output(self, dtype, *more):
        return self.array("o", dtype, [*self.shape, *more])

    def slack(self):
        """0, or for one access of a kernel that may fault, -1."""
        short, self.may_fault = self.may_fault, False
        return -short


def _elementwise(k):
    dtype = k.pick(*_TYPES)
    wide = [n + k.pick(0, 0, 0, 0, 1) for n in k.shape]
    wide[k.rng.randrange(len(wide))] += k.slack()
    a, b = k.array("x", dtype, wide, True), k.array("x", dtype, k.shape, True)
    a, b, out = f"{a}[{k.own}]", f"{b}[{k.own}]", k.output(k.pick(dtype, *_TYPES))
    value = k.pick(
        f"{a} * 3 + {b}",
        f"min({a}, {b})",
        f"max({a} * 0, {b} * 0)",
        f"min(max(int({a}) * 9 - int({b}), 0), 255)",
        f"(int({a}) + int({b})) // {k.pick(2, 3, 8)} + (int({a}) < 5)",
        f"abs(int({a}) - int({b})) % 7 + cb.ABSOLUTE_POS",
        f"(int({a}) << {k.pick(1, 6, 9)}) >> {k.pick(2, 17)} if {a} > {b} else -int({b})",
    )
    return f"{out}[{k.own}] = {value}"


def _neighbour(k, array, offsets):
    """Statements that add an element near the unit's own to `v1`, however they keep in bounds."""
    places = [f"({j} + {offset})" for j, offset in zip(k.index, offsets, strict=True)]
    sizes = [k.pick(f"{array}.shape[{axis}]", k.number(n)) for axis, n in enumerate(k.shape)]
    pairs = list(zip(places, sizes, strict=True))
    inside = " and ".join(k.pick(f"0 <= {p} < {n}", f"-1 < {p} <= {n} - 1") for p, n in pairs)
    element = f"{array}[{', '.join(places)}]"
    return k.pick(
        f"if {inside}:\n    v1 += {element}",
        f"v1 += {element} if {inside} else 3",
        f"v1 += {array}[{', '.join(f'min(max({p}, 0), {n} - 1)' for p, n in pairs)}]",
        f"v1 += {array}[{', '.join(f'{p} % {n}' for p, n in pairs)}]",
        f"v1 += {array}[{', '.join(f'({p} + 9 * {n}) % {n}' for p, n in pairs)}]",
    )


def _stencil(k):
    dtype = k.pick(*_TYPES)
    array = k.array("x", dtype, k.shape)
    lines = [f"v1 = cb.{dtype if dtype[0] == 'f' else 'i64'}(0)"]
    for _ in range(k.pick(1, 2)):
        lines.append(
            _neighbour(k, array, [k.number(k.pick(-40, -2, -1, 0, 1, 3)) for _ in k.shape])
        )
    if k.rng.random() < 0.4:
        j, n = k.pick(*zip(k.index, k.shape, strict=True))
        lines.append(f"if {j} == 0 or {j} == {k.number(n)} - 1:\n    v1 = 1")
    return "\n".join([*lines, f"{k.output(k.pick(dtype, 'f64'))}[{k.own}] = v1"])


def _window(k):
    dtype, reach, axis = k.pick(*_TYPES), k.pick(1, 2, 5), k.rng.randrange(len(k.shape))
    size, out = k.name("n", str(reach)), k.output("f64")
    if k.rng.random() < 0.5:
        span = k.pick(f"-{size}, {size} + 1", f"{size}, -{size} - 1, -1", f"0, 3 * {size}, 2")
        offsets = ["j5" if other == axis else "0" for other in range(len(k.shape))]
        body = _neighbour(k, k.array("x", dtype, k.shape), offsets)
    else:
        span, last = k.pick((size, reach - 1), (f"0, 2 * {size}, 2", 2 * reach - 2))
        padded = [n + (last + k.slack()) * (a == axis) for a, n in enumerate(k.shape)]
        places = [j + " + j5" * (other == axis) for other, j in enumerate(k.index)]
        body = f"v1 += {k.array('x', dtype, padded)}[{', '.join(places)}] * (j5 + 1)"
    body = body.replace("\n", "\n    ")
    return f"v1 = cb.f64(0)\nfor j5 in range({span}):\n    {body}\n{out}[{k.own}] = v1"


def _row_walk(k):
    dtype, length = k.pick(*_TYPES), k.pick(1, 7, 8, 21, 40)
    out = k.output(dtype, length + 2)
    source = k.pick(lambda: k.array("x", dtype, [*k.shape, length + 2]), lambda: k.name("o", out))()
    window, zero = k.number(k.pick(1, 3, 9)), f"cb.{dtype}(1)"
    trips = length - 3 * k.slack()
    lines = [f"v1 = {zero}", f"for j5 in range({k.name('n', str(trips))}):"]
    lines.append(f"    v1 = v1 * {'0.75' if dtype[0] == 'f' else '3'} + {source}[{k.own}, j5]")
    if k.rng.random() < 0.4:
        lines.append(f"    if j5 >= {window}:\n        v1 -= {source}[{k.own}, j5 - {window}]")
    if k.rng.random() < 0.2:
        lines.append(f"    if v1 > 5:\n        {k.pick('break', 'continue', 'v1 = ' + zero)}")
    if k.rng.random() < 0.7 and trips == length:
        lines.append(f"    {out}[{k.own}, j5 + {k.pick(0, 0, 1, 2)}] = v1")
    return "\n".join([*lines, f"{out}[{k.own}, 0] = v1"])


def _running(k):
    """Each iteration reads what an earlier one has stored, going up or down a row."""
    dtype, length, back = k.pick(*_TYPES), k.pick(5, 8, 21), k.pick(1, 1, 2)
    first = k.output(dtype, length)
    second = k.pick(lambda: k.output(dtype, length), lambda: k.name("o", first))()
    size = k.name("n", str(length - k.slack()))
    up = f"{back}, {size}", f"j5 - {back}"
    span, earlier = k.pick(up, up, (f"{size} - 1 - {back}, -1, -1", f"j5 + {back}"))
    lines = [f"for j5 in range({span}):"]
    for target in k.pick([first], [first, second]):
        terms = [f"{k.pick(first, second)}[{k.own}, {place}]" for place in (earlier, "j5")]
        lines.append(f"    {target}[{k.own}, j5] = {' + '.join(terms)}")
    return "\n".join(lines)


def _branches(k):
    """The sides of a branch store to one element, or to two."""
    dtype = k.pick(*_TYPES)
    value = f"{k.array('x', dtype, k.shape)}[{k.own}]"
    other = f"{k.array('x', k.pick(dtype, 'u8'), [*k.shape[:-1], k.shape[-1] + k.slack()])}"
    first = k.output(dtype)
    second = k.pick(lambda: k.output(dtype), lambda: k.name("o", first))()
    targets = [f"{name}[{k.own}]" for name in k.pick([first], [first], [first, second])]

    def side():
        values = ["1", "7", value, f"{value} * 2", f"{targets[0]} + {value}"]
        stores = [f"{t} = {k.pick(*values)}" for t in targets if k.rng.random() < 0.9]
        return "".join(f"\n    {line}" for line in stores or ["pass"])

    lines = [f"{targets[0]} = 3"] * k.pick(0, 1)
    lines.append(
        f"if {k.pick(f'{value} > 1', f'{k.index[-1]} % 2 == 0', f'{k.index[0]} < 3')}:{side()}"
    )
    if k.rng.random() < 0.4:
        lines.append(f"elif {other}[{k.own}] > 2:{side()}")
    return "\n".join(lines + [f"else:{side()}"] * k.pick(0, 1, 1))


def _resampled(k):
    """Indices that are left out, doubled, halved, reversed or looked up."""
    dtype, places, shape = k.pick(*_TYPES), [], []
    for j, n in zip(k.index, k.shape, strict=True):
        table = lambda j=j, n=n: f"int({k.array('x', 'u8', [n])}[{j}]) % 5"  # noqa: E731
        place, extent = k.pick(
            (j, n),
            (j, n),
            ("1", 2),
            (f"2 * {j} + 1", 2 * n),
            (f"{j} // 2", (n + 1) // 2),
            (f"{n - 1} - {j}", n),
            (table, 5),
        )
        places.append(place() if place is table else place)
        shape.append(extent)
    shape[k.rng.randrange(len(shape))] += k.slack()
    axis = k.rng.randrange(len(shape))
    scale = f"{k.array('x', dtype, [k.shape[axis]])}[{k.index[axis]}]"
    return (
        f"{k.output(dtype)}[{k.own}] = {k.array('x', dtype, shape)}[{', '.join(places)}] * {scale}"
    )


def _division(k):
    dtype = k.pick("i64", "i64", "i32", "i16", "u32", "u64")
    a, b = (f"{k.array('x', dtype, k.shape, k.rng.random() < 0.4)}[{k.own}]" for _ in "ab")
    if dtype != "u64":
        a, b = f"int({a}) * {k.pick(1, 1, 10**6 + 3, 2**44 + 1)}", f"int({b})"
        b = k.pick(b, b, k.number(k.pick(-7, -1, 0, 3, 96, 10**9 + 7)))
        a = k.pick(a, a, a, f"({k.index[-1]} - 64)")
    return f"{k.output('i64')}[{k.own}] = {a} {k.pick('//', '%')} {b}"


def _fields(k):
    """Loads and stores of a few elements that lie together, in any order."""
    dtype, width = k.pick(*_TYPES), k.pick(2, 3, 4, 5, 9)
    first = k.output(dtype, width)
    arrays = [first, k.pick(lambda: k.output(dtype, width), lambda: k.name("o", first))()]
    lines = [f"v1 = cb.{dtype}(2)"]
    for _ in range(k.pick(1, 2, 3)):
        slots = k.rng.sample(range(width), k.rng.randint(1, width))
        for slot in sorted(slots) if k.rng.random() < 0.7 else slots:
            a, b = (f"{k.pick(*arrays)}[{k.own}, {s}]" for s in (slot, k.pick(slot, *slots)))
            lines.append(k.pick(f"v1 = v1 * 2 + {a}", f"{a} = v1", f"{a} = {b} + v1"))
    return "\n".join([*lines[:16], f"{first}[{k.own}, 0] = v1"])


def _triangle(k):
    length, j = k.pick(5, 40, 90), k.pick(*k.index)
    array, size = k.array("x", k.pick("i32", "i64"), [length]), k.number(length)
    span, test, place = k.pick(
        (size, f"j5 != {j}", "j5"),
        (size, f"j5 < {j} < {size}", f"{j} - j5 - 1"),
        (f"{j} + 1, {size}", "True", "j5"),
        (f"min({j}, {size})", "j5 % 2 == 1", "j5 - 1"),
        (f"{j} * 4, min({j} * 4 + 4, {size})", "True", "j5"),
        (f"{size} - 1, {j}, -1", "True", "j5"),
        (size, f"{j} + j5 * 2 < {size}", f"j5 * 2 + {j}"),
    )
    body = f"    if {test}:\n        v1 = v1 * 3 + {array}[{place}]"
    return f"v1 = cb.i64(0)\nfor j5 in range({span}):\n{body}\n{k.output('i64')}[{k.own}] = v1"


def _conversion(k):
    source = k.array("x", k.pick("f32", "f64"), k.shape, k.rng.random() < 0.5)
    scale, table = k.pick("1.5", "1.5", "1.4e8", "3e9", "1e19"), k.array("x", "i32", [16])
    out, value = k.output("i64"), f"int({source}[{k.own}] * {scale})"
    lines = [f"{out}[{k.own}] = {out}[{k.own}] * 3"] * k.pick(0, 0, 1)
    lines += k.pick([f"v1 = {value}"], [f"v1 = 0\nif {source}[{k.own}] > 1:\n    v1 = {value}"])
    return "\n".join([*lines, f"{out}[{k.own}] += v1 * 5 + {table}[v1 & 15] + {table}[v1 % 7]"])


def _scatter(k):
    dtype, size = k.pick(*_TYPES), k.pick(1, 5, 300)
    keys, values = k.array("x", "u8", k.shape), k.array("x", dtype, k.shape)
    out, value = k.array("o", dtype, [size + k.slack(), 2]), f"{values}[{k.own}]"
    key = k.pick(f"int({keys}[{k.own}]) % {size}", f"{k.pick(*k.index)} % {size}", str(size - 1))
    place, names = f"{key}, {k.pick(0, 1)}", ["add", "sub"]
    if dtype[1:] in ("32", "64"):
        names += ["min", "max", *["and", "or", "xor"] * (dtype[0] != "f")]
    update = k.pick(
        f"{out}[{place}] += {value}", f"cb.atomic_{k.pick(*names)}({out}, ({place}), {value})"
    )
    return k.pick(update, f"if {value} > 1:\n    {update}")


def _unrolled(k):
    count, dtype = k.pick(70, 90), k.pick("i32", "f32", "f64")
    array, out = k.array("x", dtype, [k.shape[-1] + count + k.slack()]), k.output(dtype)
    place = f"{k.index[-1]} + {k.pick('j5', f'j5 * 11 % {count}')}"
    term = f"{array}[{place} + 1] * {k.pick('2', '(j5 % 5)')}"
    step = k.pick(f"v1 += {term}", f"v1, v2 = v2 - {term}, v1", f"v1 = max(v1, {term})")
    start = f"v1 = v2 = cb.{dtype}(1)"
    return f"{start}\nfor j5 in cb.unroll(range({count})):\n    {step}\n{out}[{k.own}] = v1 + v2"


_KINDS = [
    *[_elementwise, _stencil, _window, _row_walk, _fields] * 3,
    *[_triangle, _conversion, _scatter, _running, _branches, _resampled, _division] * 2,
    _unrolled,
]


def generate_plain(seed, profile=None):
    rng = random.Random(seed)
    k = _Kernel(rng, rng.choice(_SHAPES), rng.choice("CCCFFS"))
    checked = rng.random() < 0.85
    k.may_fault = checked and rng.random() < 0.12
    parts = [Node(f"{k.own}, = cb.grid_index()")]
    if rng.random() < 0.1:
        j, n = k.pick(*zip(k.index, k.shape, strict=True))
        parts.append(Node(f"if {j} < 1 or {j} >= {k.number(n)} - 2:\n    return"))
    parts += [Node(k.pick(*_KINDS)(k)) for _ in range(k.pick(1, 1, 1, 1, 2))]
    options = ["fuse=False", *["checked=False"] * (not checked)]
    options += ["address_type=AddressType.U64"] * (rng.random() < 0.15)
    return Case(
        Block(tuple(parts)), f"({', '.join(options)})", f".forall({k.shape})", k.arguments, {}
    )
