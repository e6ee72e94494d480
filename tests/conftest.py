"""The `device` fixture, and the settings that every test runs under."""

import gc
import os
import re
import shutil
import tempfile

import hypothesis
import pytest

from cubelet.runtime.contract import registry
from tests.devices import TEST_DEVICES, open_device

hypothesis.settings.register_profile(
    "cubelet",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.differing_executors,
    ],
)
hypothesis.settings.load_profile("cubelet")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=list(TEST_DEVICES),
        help="run every test that takes `device` on this one only (may be repeated)",
    )
    parser.addoption(
        "--thorough",
        action="store_true",
        default=os.environ.get("CI") == "true",
        help="also run the slow tests and each device's variants, and verify the IR, as CI does",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "core: also run on the variants of each device")
    config.addinivalue_line("markers", "slow: run only with --thorough")
    cache = tempfile.mkdtemp(prefix="cubelet-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["CUBELET_CACHE_DIR"] = cache
    if config.getoption("thorough"):
        os.environ["CUBELET_VERIFY_IR"] = "1"
    os.environ.pop("CUBELET_DEVICE", None)


def pytest_collection_modifyitems(config, items):
    if config.getoption("thorough"):
        return
    asked = config.getoption("device") or ()
    variants = [n for n, device in TEST_DEVICES.items() if device.core_only and n not in asked]

    def is_slow(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_variant = any(isinstance(value, str) and value in variants for value in parameters)
        return on_variant or item.get_closest_marker("slow") is not None

    config.hook.pytest_deselected(items=list(filter(is_slow, items)))
    items[:] = [item for item in items if not is_slow(item)]


@pytest.fixture(scope="module", autouse=True)
def spare_the_collector():
    """Compiling allocates much, and each collection would walk all that earlier modules left."""
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    chosen_by_test = any("device" in str(mark.args[0]).replace(",", " ").split() for mark in marks)
    if "device" in metafunc.fixturenames and not chosen_by_test:
        core = metafunc.definition.get_closest_marker("core") is not None
        usual = [name for name, device in TEST_DEVICES.items() if core or not device.core_only]
        # `sim` is NumPy alone, so it shows the least about the machine that the tests run on.
        usual = [pytest.param(n, marks=pytest.mark.slow) if n == "sim" else n for n in usual]
        metafunc.parametrize("device", metafunc.config.getoption("device") or usual, indirect=True)


@pytest.fixture
def device(request, monkeypatch):
    """The client of each test device in turn."""
    client = open_device(request.param)
    # An emulated runtime has a device string only while a test is using it.
    monkeypatch.setitem(registry._runtimes, client.runtime.prefix, client.runtime)
    return client


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _fail_if_missing_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_missing_in_ci((yield))


def _missing_need(report):
    """The package, program or driver whose absence made this a skip, if that was the reason."""
    if report.skipped and isinstance(report.longrepr, tuple):
        found = re.match(
            r"Skipped: (?:could not import '|not installed: )([\w+-]+)", report.longrepr[2]
        )
        return found and found[1]


def _fail_if_missing_in_ci(report):
    """CI installs every optional package and driver, so there such a skip hides a broken test."""
    if os.environ.get("CI") == "true" and _missing_need(report):
        report.outcome, report.longrepr = "failed", report.longrepr[2].removeprefix("Skipped: ")
    return report


def pytest_terminal_summary(terminalreporter):
    skips = terminalreporter.stats.get("skipped", [])
    if skips and not terminalreporter.hasopt("s"):
        if missing := sorted({need for report in skips if (need := _missing_need(report))}):
            terminalreporter.line(f"Some tests were skipped for want of: {', '.join(missing)}.")
        terminalreporter.line("`pytest -rs` gives the reason for each skip.")
