import numpy as np
import pytest

from examples import cloth


@pytest.mark.slow
def test_it_recovers_the_stiffness_and_writes_a_png(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    cloth.main([str(tmp_path / "loss.png"), "--side", "6", "--iterations", "50"])
    found = [float(line.split()[1][:-1]) for line in capsys.readouterr().out.splitlines()[:3]]
    np.testing.assert_allclose(found, cloth.TRUE_STIFFNESS, rtol=0.03)
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
