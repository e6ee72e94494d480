"""Other libraries' arrays reduce as their values do, and with no warnings."""

import numpy as np
import pytest

import cubelet as cb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.arange(12, dtype=np.float32).reshape(3, 4)
SUMS = [12, 15, 18, 21]


@pytest.mark.parametrize(("package", "kind"), [("pandas", "DataFrame"), ("xarray", "DataArray")])
def test_labelled_arrays_reduce_as_their_values(package, kind):
    labelled = getattr(pytest.importorskip(package), kind)(X)
    assert cb.sum(labelled, axis=0).tolist() == SUMS


def test_a_jax_array_gives_a_jax_array():
    jax = pytest.importorskip("jax")
    sums = cb.sum(jax.numpy.asarray(X), axis=0)
    assert isinstance(sums, jax.Array) and sums.tolist() == SUMS


def test_a_tensor_gives_a_tensor_unless_it_needs_a_gradient():
    torch = pytest.importorskip("torch")
    sums = cb.sum(torch.tensor(X), axis=0)
    assert isinstance(sums, torch.Tensor) and sums.tolist() == SUMS
    with pytest.raises(ValueError, match="gradient"):
        cb.sum(torch.tensor(X, requires_grad=True), axis=0)


def test_a_repeated_reduction_of_tensors_gives_tensors_of_every_kind_of_result():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    odd = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.numpy().dtype).reshape(x.shape)
    odd[...] = x
    for _ in range(4):
        for ours, theirs in [
            (cb.sum(x), x.sum()),
            (cb.sum(torch.from_numpy(odd)), x.sum()),
            (cb.max(x.bfloat16(), axis=0), x.bfloat16().amax(0)),
            (cb.sum(cb.map(lambda a, b: a * b, x.numpy(), x)), (x * x).sum()),
            *zip(cb.topk(x, 2), x.topk(2), strict=True),
        ]:
            torch.testing.assert_close(ours, theirs)
    with pytest.raises(ValueError, match="gradient"):
        cb.sum(x.requires_grad_())
    with torch.no_grad():
        assert cb.sum(x) == sum(SUMS)


def test_nothing_warns_where_numpy_does():
    nothing, unknown = np.zeros((2, 0), np.float32), np.full(3, np.nan, np.float32)
    assert np.isnan(cb.mean(nothing, axis=1)).all()
    assert np.isnan([cb.nanmax(unknown), cb.nanmean(unknown)]).all()
    assert cb.sum(np.float32([3e38, 3e38])) == np.inf
