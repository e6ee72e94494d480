"""A tracer never drops a call in silence, and autograd learns of every write."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from tests.support import run_script


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@cb.kernel
def increment(x):
    x[cb.ABSOLUTE_POS] += 1


@cb.kernel
def copy(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS]


@dataclass
class Box:
    x: object


@cb.kernel
def increment_boxed(box):
    box.x[cb.ABSOLUTE_POS] += 1


@cb.autotune([{"dim": 2}, {"dim": 4}])
def increment_tuned(x, *, dim):
    increment[4 // dim, dim](x)


def on_a_copy(change):
    def plus_one(x):
        y = x * 1
        change(y)
        return y * 1

    return plus_one


WRITERS = {
    "launch": lambda y: increment.forall(4)(y),
    "struct": lambda y: increment_boxed[1, 4](Box(y)),
    "vectors": lambda y: increment.forall(2)(cb.vectorized(y, 2)),
    "borrowed": lambda y: increment.forall(4)(cb.asarray(y)),
    "assigned": lambda y: cb.asarray(y).__setitem__(..., y + 1),
    "out": lambda y: cb.sum((y + 1)[:, None], axis=1, out=y),
    "tuned": lambda y: increment_tuned(y),
}


def test_torch_compile_breaks_its_graph_at_each_call(torch):
    def program(x):
        y = x * 1
        increment.forall(4)(y)
        increment[1, 4](cb.asarray(y))
        increment_boxed[1, 4](Box(y))
        increment.forall(2)(cb.vectorized(y, 2))
        increment_tuned(y)
        return y * cb.sum(cb.map(lambda a: a * a, y)) + cb.cumsum(y)

    def backend(graph, inputs):
        files.update(node.meta.get("stack_trace", "") for node in graph.graph.nodes)
        return graph

    files = set()
    compiled = torch.compile(program, backend=backend)
    with warnings.catch_warnings(action="error", category=UserWarning):
        for start in range(4):
            y = np.arange(4.0) + start + 5
            got = compiled(torch.arange(4.0) + start)
            assert got.tolist() == (y * (y @ y) + y.cumsum()).tolist()
    assert files and not any(cb.__path__[0] in file for file in files)


def test_torch_compile_works_if_it_was_imported_first(torch):
    script = """
        import torch, torch._dynamo
        import cubelet as cb

        print(torch.compile(lambda x: cb.sum(x * 2) + 1, backend="eager")(torch.ones(3)).item())
    """
    assert run_script(script) == "7.0\n"


def traces(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Module(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    def faked(function, x):
        with torch._subclasses.FakeTensorMode() as mode:
            function(mode.from_tensor(x))

    return [
        lambda f, x: make_fx(f)(x),
        lambda f, x: make_fx(f, pre_dispatch=True)(x),
        lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
        lambda f, x: torch.export.export(Module(f), (x,), strict=False),
        lambda f, x: torch.jit.trace(f, x),
        lambda f, x: torch.fx.symbolic_trace(f),
        lambda f, x: torch.func.vmap(f)(x[None]),
        lambda f, x: torch.func.functionalize(f)(x),
        lambda f, x: f(x.to("meta")),
        faked,
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["launch", "struct", "vectors", "borrowed", "out"])
def test_a_trace_refuses_what_it_would_drop(torch, name):
    function = on_a_copy(WRITERS[name])
    for _ in range(4):  # Any dispatcher is made here.
        assert function(torch.ones(4)).tolist() == [2] * 4
    for trace in traces(torch):
        with pytest.raises(TypeError, match=r"cb\.torch_op"):
            trace(function, torch.ones(4))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_records_an_operator_or_a_function_that_launches(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    plus_one = on_a_copy(WRITERS["launch"])
    operator = torch.library.custom_op(
        "cubelet_tests::plus_one", plus_one, mutates_args=(), schema="(Tensor x) -> Tensor"
    )

    class PlusOne(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return plus_one(x)

    x = torch.ones(4)
    for traced in (
        make_fx(lambda x: operator(x))(x),
        torch.jit.trace(lambda x: operator(x), x),
        torch.jit.trace(lambda x: PlusOne.apply(x), x),
    ):
        assert traced(x * 5).tolist() == [6] * 4


@pytest.mark.filterwarnings("ignore")
def test_tensors_that_are_more_than_their_memory_are_refused(torch):
    x = torch.ones(4)
    for tensor in (
        x.to_sparse(),
        torch.nested.nested_tensor([x]),
        torch.masked.masked_tensor(x, x > 0),
    ):
        with pytest.raises(TypeError, match=r"no strides|no memory"):
            cb.sum(tensor)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="gradient"):
        cb.sum(torch.autograd.forward_ad.make_dual(x, x))


def test_autograd_learns_of_each_write_and_of_no_read(torch):
    y, out = torch.zeros(4), torch.zeros(4)
    borrowed = cb.asarray(y)
    writers = WRITERS | {
        "borrowed before": lambda _: increment.forall(4)(borrowed),
        "filled": lambda _: borrowed.__setitem__(..., 1),
        "view": lambda y: increment.forall(2)(y[::2]),
    }
    for name, write in writers.items():
        for _ in range(5):
            version = y._version
            write(y)
            assert y._version > version, name
    version = y._version
    for _ in range(5):
        copy.forall(4)(y, out)
        copy.forall(4)(borrowed, out)
        cb.sum(y)
    assert y._version == version

    saved = torch.ones(4, requires_grad=True).exp()
    with torch.no_grad():
        increment.forall(4)(saved)
    with pytest.raises(RuntimeError, match="inplace"):
        saved.sum().backward()
    with torch.inference_mode():
        assert on_a_copy(WRITERS["launch"])(torch.ones(4)).tolist() == [2] * 4


def test_a_jax_tracer_is_refused_with_a_way_that_works():
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones((2, 4))
    calls = (cb.sum, cb.asarray, lambda x: copy.forall(4)(x, np.empty(4)))
    for transform in (jax.jit, jax.grad, jax.vmap):
        for call in calls:
            with pytest.raises(TypeError, match=r"JAX tracer.*cb\.jax_op"):
                transform(call)(x)
    result = jax.ShapeDtypeStruct((), x.dtype)
    assert jax.jit(lambda x: jax.pure_callback(cb.sum, result, x))(x) == 8


@pytest.mark.parametrize("earlier_calls", [0, 4])
@pytest.mark.parametrize("pending", ["conj", "neg"])
def test_a_pending_operation_is_refused_however_warm_the_call(torch, pending, earlier_calls):
    @cb.kernel
    def copy(x, y):
        y[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS]

    x = torch.full((4,), 1 + 2j)
    y = torch.zeros_like(x)
    lazy = x.conj() if pending == "conj" else torch._neg_view(x)
    for call in (lambda x: copy.forall(4)(x, y) or y[0] * 4, cb.sum):
        for _ in range(earlier_calls):
            assert complex(call(x)) == 4 + 8j
        with pytest.raises(ValueError, match=f"resolve_{pending}"):
            call(lazy)
        resolved = lazy.resolve_conj().resolve_neg()
        assert complex(call(resolved)) == (4 - 8j if pending == "conj" else -4 - 8j)
