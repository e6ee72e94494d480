"""Random programs whose kernel reads one number through a nest of captured objects."""

import random
from typing import NamedTuple

PRELUDE = """
import array, collections, copy, dataclasses, functools, operator, types, typing

@dataclasses.dataclass
class Open:
    item: object
    other: int = 1

@dataclasses.dataclass(slots=True)
class Slotted:
    item: object

@dataclasses.dataclass(frozen=True)
class Frozen:
    item: object

class Named(typing.NamedTuple):
    item: object

class Plain:
    def __init__(self, item): self.item = item
    def get(self): return self.item
    def plus(self, zero): return self.item if zero is not None else None
    @property
    def view(self): return self.item
    @functools.cached_property
    def kept(self): return self.item

class Proxy:
    def __init__(self, item): self.items = {"item": item}
    def __getattr__(self, name):
        if name not in self.items: raise AttributeError(name)
        return self.items[name]
    def __getitem__(self, key): return self.items["item"]
    def __call__(self): return self.items["item"]

def closure(item):
    def get(): return item
    return get

def with_default(item):
    def get(zero, item=item): return item
    return get

def with_keyword(item):
    def get(zero, *, item=item): return item
    return get

def second(zero, item): return item
def first(item, zero): return item
def given(value, name, item):
    object.__setattr__(value, name, item)
    return value
def module(item): return given(types.ModuleType("settings"), "item", item)
def objects(item):
    held = np.empty(1, object)
    held[0] = item
    return held
"""


class Layer(NamedTuple):
    """In each, `$` is this object, `@` what it holds, and `?` a zero that may be a run-time one."""

    make: str
    reads: list[str]
    changes: list[str]


_ITEM, _FIRST, _KEY = "$.item = @", "$[0] = @", "$['k'] = @"
_FORCED = "object.__setattr__($, 'item', @)"
_VALUES = ["$['k']", "$.get('k')", "list($.values())[0]", "dict($)['k']", "{**$}['k']"]
_ITEMS = ["$[0]", "$[-1]", "tuple($)[0]", "[*$][0]", "[v for v in $][0]", "list(reversed($))[0]"]
_LISTS = [*_ITEMS, "$[:][0]", "($ + $)[0]", "($ * 2)[1]", "list(zip($, $))[0][1]", "$[?]"]

HOLDERS = [
    Layer("[@]", [*_LISTS, "$.copy()[0]", "copy.copy($)[0]"], [_FIRST, "$[:] = [@]"]),
    Layer("[@]", ["$[-1]", "$[len($) - 1]"], ["$.append(@)"]),
    Layer("(@,)", _LISTS, []),
    Layer("{'k': @}", [*_VALUES, "($ | {})['k']", "[v for _, v in $.items()][0]"], [_KEY]),
    Layer("{'j': @}", ["$.get('k', $['j'])", "$['k' if 'k' in $ else 'j']"], [_KEY]),
    Layer("collections.deque([@])", _ITEMS, [_FIRST]),
    Layer("collections.OrderedDict(k=@)", _VALUES, [_KEY]),
    Layer("collections.defaultdict(int, k=@)", _VALUES, [_KEY]),
    Layer("collections.ChainMap({}, {'k': @})", _VALUES, [_KEY, "$.maps[1]['k'] = @"]),
    Layer("collections.UserDict(k=@)", _VALUES, [_KEY]),
    Layer("collections.UserList([@])", _ITEMS, [_FIRST]),
    Layer(
        "Open(@)",
        ["$.item", "dataclasses.replace($, other=?).item", "($ if ? == 0 else $).item"],
        [_ITEM],
    ),
    Layer("Open(@)", ["getattr($, 'item')", "operator.attrgetter('item')($)"], [_ITEM]),
    Layer("Open(@)", ["($, $)[?].item", "copy.copy($).item"], [_ITEM]),
    Layer("given(Open(0), 'extra', @)", ["$.extra", "($, $)[?].extra"], ["$.extra = @"]),
    Layer("Slotted(@)", ["$.item", "($, $)[?].item"], [_ITEM]),
    Layer("Frozen(@)", ["$.item", "dataclasses.replace($).item"], [_FORCED]),
    Layer("Named(@)", ["$.item", "$[0]", "$._asdict()['item']", "$._replace().item"], []),
    Layer("Plain(@)", ["$.item", "$.get()", "$.plus(?)", "$.view"], [_ITEM]),
    Layer("Plain(@)", ["$.get()"], ["$.get = functools.partial(second, 0, @)"]),
    Layer("Plain(@)", ["$.kept"], ["$.kept = @"]),
    Layer("Plain(@).plus", ["$(?)"], ["$.__self__.item = @"]),
    Layer("Proxy(@)", ["$.item", "$[?]", "$()"], ["$.items['item'] = @"]),
    Layer("types.SimpleNamespace(item=@)", ["$.item"], [_ITEM]),
    Layer("type('Class', (), {'item': staticmethod(@)})", ["$.item"], ["$.item = staticmethod(@)"]),
    Layer(
        "type('Class', (), {'item': staticmethod(@)})()",
        ["$.item"],
        [_ITEM, "type($).item = staticmethod(@)"],
    ),
    Layer("module(@)", ["$.item"], [_ITEM]),
    Layer("closure(@)", ["$()"], ["$.__closure__[0].cell_contents = @"]),
    Layer("with_default(@)", ["$(?)"], ["$.__defaults__ = (@,)"]),
    Layer("with_keyword(@)", ["$(?)"], ["$.__kwdefaults__['item'] = @"]),
    Layer("given(closure(0), 'item', @)", ["$.item"], [_ITEM]),
    Layer("functools.partial(first, @)", ["$(?)", "$.args[0]"], []),
    Layer("functools.partial(second, item=@)", ["$(?)"], ["$.keywords['item'] = @"]),
    Layer("objects(@).tolist", ["$()[0]"], ["$.__self__[0] = @"]),
]

NUMBERS = [
    Layer("@", ["$"], []),
    Layer("np.float32(@)", ["$"], []),
    Layer("[@, 1]", ["sum($)", "max($)", "sorted($)[1]", "$[?]", "math.prod($)"], [_FIRST]),
    Layer("[@, 1]", ["($ == [3, 1])", "(3 in $)", "$.count(3)", "(? + 3 in $)"], [_FIRST]),
    Layer("{@}", ["min($)", "(3 in $)", "(? + 3 in $)"], ["$.clear(); $.add(@)"]),
    Layer("[0] * @", ["len($)"], ["$[:] = [0] * @"]),
    Layer("Open(@)", ["($ == Open(3))", "dataclasses.astuple($)[0]"], [_ITEM]),
    Layer("Open(@)", ["dataclasses.asdict($)['item']", "($ == Open(? + 3))"], [_ITEM]),
    Layer("array.array('i', [@])", ["$[0]", "sum($)"], [_FIRST]),
    Layer("bytearray([@])", ["$[0]", "sum($)"], [_FIRST]),
    Layer("memoryview(bytearray([@]))", ["$[0]"], [_FIRST]),
    Layer("collections.Counter(k=@)", ["$['k']", "$.total()"], [_KEY]),
    Layer("np.array([(@,)], [('k', 'f8')])[0]", ["$['k']", "$[0]", "$.item()[0]"], [_KEY]),
    Layer("np.rec.array([(@,)], [('k', 'f8')])[0]", ["$.k"], ["$.k = @"]),
    Layer("np.array([@])", ["int($[0])", "int($.sum())"], [_FIRST]),
    Layer("np.poly1d([@])", ["int($(1))"], ["$.coeffs[0] = @"]),
]

USES = [
    "def k(x, o):\n    o[0] = {read}",
    "def k(x, o):\n    if x[0] == 0:\n        o[0] = {read}",
    "def k(x, o):\n    for _ in range(x[0] + 2):\n        o[0] += {read}",
    "def k(x, o):\n    o[0] = (lambda: {read})()",
    "def k(x, o):\n    v = root\n    for _ in range(2):\n        v = v\n    o[0] = {through}",
    "def k(x, o):\n    v = root if x[0] == 0 else root\n    o[0] = {through}",
    "def k(x, o):\n    v = Open(root).item\n    o[0] = {through}",
    "def k(x, o):\n    v = {{'k': [Plain(root)]}}['k'][0].item\n    o[0] = {through}",
    "def k(x, o):\n    v = first((root, x[0]), 0)[0]\n    o[0] = {through}",
    "def k(x, o):\n    v = closure(root)()\n    o[0] = {through}",
    "def h(x):\n    return {read}\ndef k(x, o):\n    o[0] = h(x)",
    "def h(x):\n    return {read}\ndef k(x, o):\n    o[0] = h((0,))",
    "@cb.func\ndef h(x):\n    return {read}\ndef k(x, o):\n    o[0] = h((0,))",
    "def h(v, x):\n    return {through}\ndef k(x, o):\n    o[0] = h(root, x)",
    "def h(v, x):\n    return {through}\ndef k(x, o):\n    o[0] = h(root, (0,))",
    "def h(x, v=root):\n    return {through}\ndef k(x, o):\n    o[0] = h(x)",
]


def program(seed):
    """A module's text, which defines the function `k(x, o)`, and a statement that changes it."""
    rng = random.Random(seed)
    layers = [rng.choice(NUMBERS), *rng.choices(HOLDERS, k=rng.randint(0, 3))]
    lines, changes = ["old0, new0 = 3, 5"], []
    for depth, layer in enumerate(layers, 1):
        for nest in ("old", "new"):
            lines.append(f"{nest}{depth} = {layer.make.replace('@', f'{nest}{depth - 1}')}")
        for change in rng.sample(layer.changes, len(layer.changes))[:1]:
            changes.append(change.replace("$", f"old{depth}").replace("@", f"new{depth - 1}"))
    lines.append(f"root = old{len(layers)}")
    read = "$"
    for layer in reversed(layers):
        read = rng.choice(layer.reads).replace("?", rng.choice(["0", "x[0]"])).replace("$", read)
    use = rng.choice(USES).format(read=read.replace("$", "root"), through=read.replace("$", "v"))
    rebinding = f"root = new{len(layers)}"
    change = rng.choice(changes) if changes and rng.random() < 0.9 else rebinding
    return "\n".join([*lines, use]), change
