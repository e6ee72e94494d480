import pytest

torch = pytest.importorskip("torch")

from examples.torch_operator import plain_swiglu, swiglu, train  # noqa: E402


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 37)])
def test_it_agrees_with_pytorch(shape, dtype):
    gate, up = torch.randn(2, *shape, generator=torch.manual_seed(0)).to(dtype)
    expected = plain_swiglu(gate.double(), up.double()).to(dtype)
    torch.testing.assert_close(swiglu(gate, up), expected, rtol=4 * torch.finfo(dtype).eps, atol=0)


def test_the_backward_pass_is_the_derivative():
    torch.manual_seed(0)
    gate, up = (torch.randn(3, 5, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(swiglu, (gate, up))
    assert set(torch.library.opcheck(swiglu, (gate, up)).values()) == {"SUCCESS"}


def test_a_model_trains_to_the_same_losses_as_in_plain_pytorch():
    ours, theirs = train(swiglu), train(plain_swiglu)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)
    assert ours[-1] < ours[0] / 10
