import dataclasses
import io

import pytest

import cubelet as cb
from cubelet import demo
from cubelet.cli import main
from cubelet.runtime.contract import registry


def test_the_demo_agrees_with_numpy(device, capsys):
    assert main(["demo", "--device", device.device]) == 0
    assert capsys.readouterr().out.count("matches NumPy") == len(demo.WORKLOADS)


def test_the_demo_fails_on_a_wrong_result(monkeypatch, capsys):
    wrong = dataclasses.replace(demo.WORKLOADS[0], in_numpy=lambda x, y: x)
    monkeypatch.setattr(demo, "WORKLOADS", [wrong])
    assert main(["demo", "--device", "sim"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_devices_says_why_one_is_missing(monkeypatch, capsys):
    monkeypatch.setitem(registry._runtimes, "absent", "no_such_package:Runtime")
    assert main(["devices"]) == 0
    printed = capsys.readouterr().out
    assert all(cb.client(device).name in printed for device in cb.devices())
    assert "unavailable: the absent runtime cannot be loaded" in printed
    assert {"cpu", "sim"} <= set(cb.devices()) and "absent" not in cb.devices()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["demo", "--device", "tpu"], "unknown device 'tpu'"),
        (["cache", "import", "no-such-file.json"], "no-such-file.json"),
    ],
)
def test_a_mistake_is_one_line(argv, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(argv)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_path_outside_the_outputs_code_page_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path / "缓存"))
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["cache", "info"]) == 0
    pipe.flush()
    assert rb"\u7f13\u5b58" in pipe.buffer.getvalue()


@pytest.mark.parametrize(
    ("argv", "names"),
    [([], ["demo", "devices", "cache"]), (["cache"], ["info", "clear", "export"])],
)
def test_with_no_command_they_are_listed(argv, names, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    listed = [line.split()[0] for line in capsys.readouterr().err.splitlines() if line]
    assert set(names) <= set(listed)
