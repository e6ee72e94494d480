import contextlib

import pytest

from cubelet.autodiff.transform import partials
from cubelet.ir import Op
from tests.fuzz.gradients.__main__ import compare, main
from tests.fuzz.gradients.duals import Kink
from tests.fuzz.gradients.kernels import generate


@pytest.mark.slow
def test_random_gradients_agree_with_dual_numbers_on_sim():
    assert not main(["--device", "sim", "--count", "30"])


@pytest.mark.parametrize("name", ["cpu", "wgpu"])
def test_random_gradients_agree_with_dual_numbers(name):
    assert not main(["--device", name, "--count", "2", "--seed", "1"])


@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_a_wrong_derivative_is_found(device, monkeypatch):
    monkeypatch.setitem(partials._PARTIALS, Op.COS, (lambda p: p.x.of(Op.SIN),))
    with pytest.raises(AssertionError, match="the gradient"):
        for seed in range(10):
            with contextlib.suppress(Kink):
                compare(seed, device)


@pytest.mark.parametrize("device", ["haswell"], indirect=True)
def test_the_remainder_of_a_masked_strided_load_does_not_abort_llvm(device):
    """Smaller kernels with `picks[i, 3] % 7` under a mask do not show the fault."""
    assert "picks[i, 3 % 4] % 7" in generate(9013).source
    compare(9013, device)
