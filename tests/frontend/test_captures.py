"""A kernel follows the globals and closure values that it reads."""

import importlib
import os
import sys
import tracemalloc
import types
from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.contract.compiler import captures_of
from tests.frontend.snippets import define, expand, kernel_of
from tests.support import run, run_script


@dataclass
class Settings:
    value: int = 3

    @property
    def doubled(self):
        return 2 * self.value


class Slotted:
    __slots__ = ("value",)

    def __init__(self):
        self.value = 3


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("N = 3", "N", "N = 4"),
        ("N = 3\ndef f(v): return v + N", "f(x[1])", "N = 4"),
        ("N = 3\ndef g(): return N\ndef f(): return g()", "f()", "N = 4"),
        ("def f(v): return 3", "f(x[1])", "def f(v): return 4"),
        ("", "abs(-3)", "def abs(v): return 4"),
        ("module.N = 3", "module.N", "module.N = 4"),
        ("module.N = 3", "getattr(module, 'N')", "module.N = 4"),
        ("T = [1, 3]", "T[1]", "T[1] = 4"),
        ("T = [1, 2]", "sum(T)", "T.append(1)"),
        ("T = [3, 1]", "T[int(x[1])]", "T[0] = 4"),
        ("T = {'a': ([3],)}", "T['a'][0][0]", "T['a'][0][0] = 4"),
        ("T = np.array([3])\ndef f(): return int(T[0])", "f()", "T[0] = 4"),
        ("S = Settings()", "S.value", "S.value = 4"),
        ("S = Settings()", "S.doubled // 2", "S.value = 4"),
        ("S = Settings()", "3 if S == Settings(3) else 4", "S.value = 4"),
        ("S = Slotted()", "S.value", "S.value = 4"),
        ("class C: N = 3\nc = C()", "c.N", "c.N = 4"),
        ("class C: N = 3\nclass D(C): pass", "D.N", "C.N = 4"),
        ("def f(v, n=3): return n", "f(x[1])", "f.__defaults__ = (4,)"),
        ("S = Settings()", "(S if x[1] == 0 else Settings(0)).value", "S.value = 4"),
    ],
)
def test_a_change_to_what_a_kernel_read_shows_at_the_next_launch(device, setup, expression, change):
    names = {"module": types.ModuleType("settings"), "Settings": Settings, "Slotted": Slotted}
    space = define(f"{setup}\n@cb.kernel\ndef k(x): x[0] = {expression}", **names)

    def launches():
        x = cb.zeros(2, cb.i32, device=device)
        for _ in range(3):  # Repeats may take a dispatcher.
            space["k"].forall(1)(x)
        return x.numpy()[0]

    assert launches() == 3
    space.update(define(change, **{k: v for k, v in space.items() if not k.startswith("__")}))
    assert launches() == 4


SIBLINGS = [
    # Structs that the front end takes apart.
    ("S = Settings()", "(S, Settings(0))[int(x[1])].value", "S.value = 4"),
    ("S = Settings()", "4 - (Settings(x[1] + 3) == S)", "S.value = 4"),
    ("S = Point(0, 3)", "replace(S, x=x[1]).y", "object.__setattr__(S, 'y', 4)"),
    ("S = Settings()", "dataclasses.astuple(Point(x[1], S))[1][0]", "S.value = 4"),
    ("S = Pair([3], 0)", "S.first[0]", "S.first[0] = 4"),
    ("S = Settings()", "S.value", "S.__dict__ = {'value': 4}"),
    ("S = Settings()", "getattr(S, 'other', 3)", "S.other = 4"),
    ("S = Slotted(); del S.value", "4 if hasattr(S, 'value') else 3", "S.value = 0"),
    ("S = Settings()", "max(Settings(0), S, key=lambda s: s.value).value", "S.value = 4"),
    ("S = Settings()", "3 if f'{S}' == 'Settings(value=3)' else 4", "S.value = 4"),
    ("S = types.SimpleNamespace(n=3)", "4 - (S == types.SimpleNamespace(n=3))", "S.n = 4"),
    ("S = Settings()", "copy.copy(S).value", "S.value = 4"),
    ("S = Slotted()", "copy.copy(S).value", "S.value = 4"),
    ("S = types.SimpleNamespace(n=3)", "operator.attrgetter('n')(S)", "S.n = 4"),
    ("S = Settings(); R = weakref.ref(S)", "R().value", "S.value = 4"),
    # Functions.
    ("def f(n=3): return n", "f()", "f.__defaults__ = (4,)"),
    ("def f(v, *, n=3): return n", "f(x[1])", "f.__kwdefaults__['n'] = 4"),
    ("def f(*, n=3): return n", "f()", "f.__kwdefaults__ = {'n': 4}"),
    ("def f(v): return 3\ndef g(v): return 4", "f(x[1])", "f.__code__ = g.__code__"),
    ("def f(): return 3\ndef g(): return 4", "f()", "f.__code__ = g.__code__"),
    ("def f(v): return f.n\nf.n = 3", "f(x[1])", "f.n = 4"),
    ("T = [3]; f = functools.partial(lambda t, v: t[0], T)", "f(x[1])", "T[0] = 4"),
    ("f = functools.partial(lambda v, n: n, n=3)", "f(x[1])", "f.keywords['n'] = 4"),
    ("T = {0: 3}; f = T.get", "f(0)", "T[0] = 4"),
    # Containers.
    ("T = np.array([(3,)], [('n', 'i8')]); R = T[0]", "R['n']", "T[0] = (4,)"),
    ("T = np.rec.array([(3,)], [('n', 'i8')]); R = T[0]", "R.n", "T[0] = (4,)"),
    ("T = {0: 3}; V = types.MappingProxyType(T)", "V[0]", "T[0] = 4"),
    ("T = {0: 3}; V = T.values()", "sum(V)", "T[0] = 4"),
    ("T = {0: 3}; V = collections.ChainMap({}, T)", "V[0]", "T[0] = 4"),
    ("T = collections.deque([3])", "T[0]", "T.appendleft(4)"),
    ("T = array.array('i', [3])", "T[0]", "T[0] = 4"),
    ("T = bytearray([3]); V = memoryview(T)", "V[0]", "T[0] = 4"),
    ("T = (ctypes.c_int * 1)(3)", "T[0]", "T[0] = 4"),
    ("T = ctypes.c_int(3)", "T.value", "T.value = 4"),
    ("T = threading.local(); T.n = 3", "T.n", "T.n = 4"),
    ("T = contextvars.ContextVar('n', default=3)", "T.get()", "T.set(4)"),
    ("T = np.poly1d([3])", "T(1)", "T.coeffs[0] = 4"),
    ("T = [3]\ndef f(): return T", "f()[0]", "T[0] = 4"),
    ("T = np.full(10**5, 3)\ndef f(): return int(np.median(T))", "f()", "T[:] = 4"),
    ("T = np.zeros(3 * 10**5)\ndef f(): return len(T) // 10**5", "f()", "T = np.zeros(4 * 10**5)"),
    ("T = [3] * 10**4\ndef f(): return sorted(T * 9)[-1]", "f()", "T[7] = 4"),
    ("T = np.array([[3]], object)[0]\ndef f(): return T[0]", "f()", "T[0] = 4"),
    ("T = cb.full(1, 3, cb.i32)\ndef f(): return T.item()", "f()", "T[:] = 4"),
]
LIBRARY_SIBLINGS = [
    ("pandas", "T = lib.DataFrame({'a': [3]})\ndef f(): return int(T['a'].sum())", "T.loc[0] = 4"),
    ("torch", "T = lib.tensor([3])\ndef f(): return T[0].item()", "T.add_(1)"),
    ("scipy.sparse", "T = lib.csr_array([[3]])\ndef f(): return int(T.sum())", "T.data[0] = 4"),
]
MODULES = "array collections contextvars copy ctypes dataclasses functools operator threading"
MODULES += " types weakref"


def assert_follows(setup, expression, change, **names):
    names |= {name: importlib.import_module(name) for name in MODULES.split()}
    names |= {"Settings": Settings, "Slotted": Slotted}
    space = define(f"{setup}\n@cb.kernel\ndef k(x): x[0] = {expression}", **names)
    x = cb.zeros(2, cb.i32, device="sim")
    space["k"].forall(1)(x)
    before = cb.cache_info()
    space["k"].forall(1)(x)
    assert x.numpy()[0] == 3 and cb.cache_info() == before
    exec(change, space)
    space["k"].forall(1)(x)
    assert x.numpy()[0] == 4


@pytest.mark.filterwarnings("error")
def test_what_a_new_struct_holds_stays_guarded():
    setup = "@dataclass\nclass Box: item: object\nT = memoryview(bytearray([3]))"
    assert_follows(setup, "Box(T).item[0]", "T[0] = 4", dataclass=dataclass)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("setup", "expression", "change"), SIBLINGS)
def test_a_change_shows_whatever_holds_the_value(setup, expression, change):
    assert_follows(setup, expression, change)


@pytest.mark.filterwarnings("error::cubelet.KernelWarning")
@pytest.mark.parametrize(("library", "setup", "change"), LIBRARY_SIBLINGS)
def test_a_change_inside_a_librarys_object_shows(library, setup, change):
    assert_follows(setup, "f()", change, lib=pytest.importorskip(library))


@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("S = Settings(); S.step = 0", "S.value", "S.step = 1"),
        ("S = Point(3, 0)", "S.x", "object.__setattr__(S, 'y', 1)"),
        ("T = {'a': Settings()}; T['a'].n = 0", "len(T.values()) + 2", "T['a'].n = 1"),
        ("S = Point(3, 0)\ndef f(): return S.x", "f()", "object.__setattr__(S, 'y', 1)"),
        ("T = {'n': 3, 'step': 0}\ndef f(): return T['n']", "f()", "T['step'] = 1"),
        ("def f(v, n=1): return n", "f(x[1], 3)", "f.__defaults__ = (4,)"),
        ("T = np.zeros((3, 10**5))\ndef f(): return T.shape[0]", "f()", "T[0] = 1"),
        ("T = np.full(10**6, 3)\ndef f(k): return T[k]", "f(5)", "T[0] = 1"),
    ],
)
def test_a_change_to_what_was_not_read_expands_nothing(setup, expression, change):
    space = define(
        f"{setup}\n@cb.kernel\ndef k(x): x[0] = {expression}", Settings=Settings, Slotted=Slotted
    )
    definition = space["k"].forall(1).task(np.zeros(2)).kernel_definition()
    exec(change, space)
    assert captures_of(definition).unchanged()


def test_a_helper_that_reads_a_length_has_no_array_copied():
    data = np.ones(10**7)

    def rows():
        return len(data)

    @cb.kernel
    def count(out):
        out[0] = rows()

    out = cb.zeros(1, cb.i32, device="sim")
    tracemalloc.start()
    try:
        for _ in range(2):
            count.forall(1)(out)
        assert tracemalloc.get_traced_memory()[1] < data.nbytes // 10
    finally:
        tracemalloc.stop()
    assert out.item() == 10**7


def test_what_cannot_be_guarded_gives_a_warning():
    kernel = kernel_of("for n in cb.unroll(numbers): x[0] += n", numbers=(n for n in (1, 2)))
    with pytest.warns(cb.KernelWarning, match="(?s)cb.unroll.numbers.*`generator`.*not notice"):
        expand(kernel, np.zeros(1))


def test_a_list_that_a_helper_hands_over_is_not_the_kernels_to_change():
    table = [1.0]
    with pytest.raises(cb.KernelCompileError, match="comes from outside"):
        expand(kernel_of("get()[0] = x[0]", get=lambda: table), np.zeros(1))
    assert table == [1.0]


def test_a_closure_variable_is_followed_and_an_equal_value_compiles_nothing(device):
    step = 1000.0

    @cb.kernel
    def advance(x):
        x[0] += step

    x = run(device, advance.forall(1), np.zeros(1, np.float32))
    before = cb.cache_info()
    step = float("1000")
    run(device, advance.forall(1), x)
    assert cb.cache_info() == before
    step = 1.0
    assert run(device, advance.forall(1), x)[0] == 2001


def test_closures_from_one_factory_each_write_their_own(device):
    def factory(pair):
        @cb.kernel
        def write(out):
            out[0], out[1] = pair

        return write

    for pair in [(7, 8), (9, 10)]:
        assert tuple(run(device, factory(pair).forall(1), np.zeros(2, np.int32))) == pair


def test_the_ir_does_not_depend_on_the_hash_seed():
    script = """
        from tests.frontend.snippets import GRID, cb, define, tabulate
        from tests.frontend.syntax import Writer

        for seed in range(12):
            main = define(Writer(seed).module())["main"]
            try:
                print(tabulate.forall(1).task(main, GRID, GRID).kernel_definition())
            except cb.KernelCompileError as error:
                print(error)
    """
    path = {"PYTHONPATH": os.pathsep.join([".", *sys.path])}
    first, second = (run_script(script, env={"PYTHONHASHSEED": n, **path}) for n in "12")
    assert first == second and first.count("# tabulate") > 4


def test_a_users_module_may_have_the_name_of_a_standard_one(tmp_path):
    (tmp_path / "wave.py").write_text("SPEED = 2\ndef times(u):\n    return u * SPEED\n")
    script = """
        import numpy as np, cubelet as cb, wave

        @cb.kernel
        def step(x):
            x[0] = wave.times(x[0])

        @cb.kernel
        def speed(x):
            x[1] = wave.times(1)

        x = np.ones(2)
        for wave.SPEED in (2, 3):
            step.forall(1)(x)
            speed.forall(1)(x)
        print(x.tolist())
    """
    assert run_script(script, directory=tmp_path).strip() == "[6.0, 3.0]"
