import numpy as np
import pytest

import cubelet as cb
from examples import attention

torch = pytest.importorskip("torch")


@pytest.mark.core
def test_attention_agrees_with_pytorch_on_ragged_lengths_and_large_scores(device):
    rng = np.random.default_rng(0)
    for tokens, spread in [(1, 1), (131, 1), (70, 5)]:
        inputs = rng.normal(0, spread, (3, 2, tokens, 24)).astype(np.float32)
        tensors = torch.from_numpy(inputs).double()
        expected = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
        found = attention.attention(*[cb.asarray(x, device=device) for x in inputs])
        np.testing.assert_allclose(found.numpy(), expected, atol=3e-6 * spread**3)


def test_the_program_reports_that_it_agrees_with_pytorch(capsys):
    attention.main(["--tokens", "70", "--device", "cpu"])
    assert "agree with PyTorch" in capsys.readouterr().out
