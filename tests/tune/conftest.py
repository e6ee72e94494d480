import pytest


@pytest.fixture(autouse=True)
def no_stored_results(tmp_path, monkeypatch):
    """Each test tunes from cold, yet shares the compiled kernels."""
    monkeypatch.setattr("cubelet.tune.store.directory", lambda: tmp_path / "tuning")
    monkeypatch.setattr("cubelet.tune.timing.ENOUGH_SECONDS", 0.0)
    monkeypatch.delenv("CUBELET_AUTOTUNE", raising=False)
