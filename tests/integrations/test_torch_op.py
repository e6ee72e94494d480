"""`cb.torch_op`, beside the same functions written in PyTorch."""

import enum

import numpy as np
import pytest

import cubelet as cb

torch = pytest.importorskip("torch")


@cb.kernel
def normalise(x, weight, eps, out):
    row, total = cb.ABSOLUTE_POS, 0.0
    for k in range(x.shape[1]):
        total += x[row, k] ** 2
    for k in range(x.shape[1]):
        out[row, k] = x[row, k] * cb.rsqrt(total / x.shape[1] + eps) * weight[k]


def rms_norm(x, weight, eps=1e-3):
    out = cb.empty_like(x)
    normalise.forall(len(x))(x, weight, eps, out)
    return out


ours = cb.torch_op(rms_norm)


def theirs(x, weight, eps=1e-3):
    return torch.nn.functional.rms_norm(x, x.shape[1:], weight, eps)


def inputs(rows=6):
    generator = torch.Generator().manual_seed(rows)
    return [
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in ((rows, 5), (5,))
    ]


def assert_same(function, reference, *args):
    tensors = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    results = [f(*args) for f in (function, reference)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(r.sin().sum(), tensors) for r in results])


def test_it_passes_pytorchs_own_checks():
    assert set(torch.library.opcheck(ours, inputs()).values()) == {"SUCCESS"}
    assert set(torch.library.opcheck(ours, (*inputs(), 0.5)).values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(ours, inputs())


def test_views_of_any_layout_and_arguments_that_need_no_gradient():
    x, weight = inputs()
    for view in (x.T.contiguous().T, x[1::2], x[0].expand(3, 5), x[:0]):
        assert_same(ours, theirs, view, weight, 0.5)
    assert_same(ours, theirs, x, weight.detach())
    assert_same(lambda x: ours(x, x[0]), lambda x: theirs(x, x[0]), x)


def test_it_compiles_whole_and_once_for_every_number_of_rows():
    graphs = []

    def backend(graph, example):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, example)

    def layer(norm):
        return lambda x, w: norm(x * 2, w, eps=0.25).reshape(-1).cumsum(0)

    compiled = torch.compile(layer(ours), fullgraph=True, backend=backend)
    for rows in (6, 7, 9, 12):
        assert_same(compiled, layer(theirs), *inputs(rows))
    assert len(graphs) == 2


def test_a_shape_that_follows_no_argument_is_traced_for_each():
    halves = cb.torch_op(lambda x: x[: len(x) // 2] * 2)
    compiled = torch.compile(
        lambda x: halves(x).flip(0), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for rows in (6, 9):
        assert_same(compiled, lambda x: (x[: len(x) // 2] * 2).flip(0), inputs(rows)[0])


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports(strict):
    class Layer(torch.nn.Module):
        def forward(self, x, weight):
            return ours(x, weight, 0.5) + 1

    shapes = ({0: torch.export.Dim("rows")}, None)
    program = torch.export.export(Layer(), tuple(inputs()), dynamic_shapes=shapes, strict=strict)
    assert "cubelet.rms_norm" in str(program.graph)
    assert_same(program.module(), lambda x, w: theirs(x, w, 0.5) + 1, *inputs(9))


def test_nothing_is_copied_on_the_way_in_or_out():
    addresses = []

    def double(x):
        result = x * 2
        addresses[:] = [a._view.memory.handle + a._view.offset for a in (x, result)]
        return result

    x = torch.ones(5)
    assert [x.data_ptr(), cb.torch_op(double)(x).data_ptr()] == addresses


class Mode(enum.Enum):
    TWICE = 2


def test_tuples_static_arguments_and_writes_to_an_argument():
    @cb.torch_op
    def several(x, pair, *more, mode, **options):
        x *= pair[0] * mode.value + pair[1]
        return x, x[::-1], cb.argmax(x), more[0] + options["shift"]

    x, y = inputs()[1], inputs(7)[1]
    before = x.clone()
    a, b, best, c = several(x, (y, 0.5), y, mode=Mode.TWICE, shift=float("inf"))
    expected = x * (y * 2 + 0.5)
    torch.testing.assert_close([x, a, b, best], [before, expected, expected.flip(0), a.argmax()])
    assert c.isinf().all()
    found = torch.autograd.grad((a * b).sum(), (x, y))
    torch.testing.assert_close(found, torch.autograd.grad(expected @ expected.flip(0), (x, y)))


def test_bfloat16():
    x, weight = (t.detach().bfloat16().requires_grad_() for t in inputs(64))
    found = torch.autograd.grad(ours(x, weight).sum(), weight)[0]
    expected = torch.autograd.grad(theirs(x.double(), weight.double()).sum(), weight)[0]
    torch.testing.assert_close(found, expected)


def test_a_hand_written_gradient_takes_the_place_of_the_tape():
    def backward(args, result, cotangent):
        x, _, factor = args
        return cotangent * result * factor + x, None, None

    operator = cb.torch_op(lambda x, unused, factor: x * 2, backward=backward)
    x, y = inputs()[1], inputs(7)[1]
    for call in (operator, torch.compile(operator, fullgraph=True, backend="aot_eager")):
        found = torch.autograd.grad(call(x, y, 10).sum(), (x, y))
        torch.testing.assert_close(found, (21 * x, 0 * y))


def test_the_backward_pass_repeats_only_the_launches_that_it_reads():
    operator = cb.torch_op(lambda x: cb.sum(cb.cumsum(x) ** 2))
    x = inputs()[1]
    result = operator(x)
    with cb.client().profile() as profile:
        (found,) = torch.autograd.grad(result, x)
    torch.testing.assert_close(found, torch.autograd.grad(x.cumsum(0).square().sum(), x)[0])
    # The gradient of the square reads the running sum, and nothing reads the total.
    assert any("scan" in name for name in profile.kernels)
    assert not any(name.startswith("sum_by") for name in profile.kernels)


def test_a_tuned_function_is_tuned_at_the_first_call():
    @cb.autotune(configs=[{"dim": 1}, {"dim": 2}], key=lambda x, weight, out: len(x))
    def tuned(x, weight, out, dim):
        normalise[len(x) // dim, dim](x, weight, 1e-3, out)

    def function(x, weight):
        tuned(x, weight, out := cb.empty_like(x))
        return out

    assert_same(cb.torch_op(function), theirs, *inputs())


def test_what_an_operator_cannot_do_is_refused():
    kept, scratch, parameter = [], np.zeros(5), inputs()[1]

    def caching(x):
        kept.append(kept[0] if kept else cb.ones_like(x))
        return x * kept[0]

    refused = {
        "cannot read an array": lambda x: x * x[0].item(),
        "no such effect": lambda x: cb.asarray(cb.cumsum(x, out=scratch)),
        "keeps an array": caching,
        "no argument of the operator": lambda x: cb.asarray(cb.map(max, x, parameter)),
    }
    for text, function in refused.items():
        operator = cb.torch_op(function)
        for _ in range(2):
            with pytest.raises(cb.CubeletError, match=text):
                operator(inputs()[1])
    with pytest.raises(TypeError, match="must give a DeviceArray"):
        cb.torch_op(lambda x: None)(parameter)
    with pytest.raises(TypeError, match="must be hashable"):
        ours(parameter, np.ones(5))
