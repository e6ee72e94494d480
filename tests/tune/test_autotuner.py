"""Which config runs, and what happens when it cannot."""

import logging
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.contract.watchers import WATCHERS
from cubelet.tune.ranking import rank
from tests.tune.kernels import add_columns, add_row_sums, add_to, lose_if, scale, winner

SLOW_THEN_FAST = [{"slow": True}, {"slow": False}]


def ones(shape, device=None):
    return cb.asarray(np.ones(shape, np.float32), device=device)


def reasons(function):
    return [outcome.reason for outcome in function.report().tunings[-1].outcomes]


@cb.autotune(SLOW_THEN_FAST, key=lambda x: cb.bucket(x.size))
def double(x, *, slow):
    lose_if(slow)
    scale.forall(x.size)(x, 2)


def test_bucket_rounds_up_to_a_power_of_two():
    sizes = (0, 1, 2, 3, 4, 5, np.int32(1000), 2**40 + 1)
    assert [cb.bucket(size) for size in sizes] == [1, 1, 2, 4, 4, 8, 1024, 2**41]
    with pytest.raises(ValueError, match="negative"):
        cb.bucket(-1)
    with pytest.raises(TypeError):
        cb.bucket(2.5)


def test_each_key_element_type_and_device_is_tuned_once():
    calls = [
        (np.ones(100, np.float32), 1),
        (np.ones(128, np.float32), 0),
        (ones(99), 0),
        (np.ones(129, np.float32), 1),
        (np.ones(100, np.int32), 1),
        (ones(100, "sim"), 1),
    ]
    for x, tunes in calls:
        before = cb.cache_info().tunes
        double(x)
        double(x=x)
        assert cb.cache_info().tunes - before == tunes
        assert winner(double) == {"slow": False}
        assert (np.asarray(x) == 4).all()
    assert not WATCHERS


def test_the_time_is_the_devices_and_leaves_out_compiling(device, monkeypatch):
    @cb.kernel
    def fresh(x, tag: cb.Comptime[int]):
        x[0] = 1

    @cb.autotune([{"launches": 3}, {"launches": 1}, {"launches": 2}])
    def repeat(x, *, launches):
        for _ in range(launches):
            fresh.forall(1)(x, launches == 1)

    compile_it = device.server.compiler.compile
    monkeypatch.setattr(device.server.compiler, "compile", lambda *a: lose_if(1) or compile_it(*a))
    monkeypatch.setattr(device.server, "timed", lambda launch: launch() or (lambda: 100.0))
    repeat(ones(1, device))
    outcomes = repeat.report().tunings[0].outcomes
    assert [o.config["launches"] for o in outcomes] == [1, 2, 3]
    assert [o.seconds for o in outcomes] == pytest.approx([100, 200, 300], abs=0.04)


def test_a_fast_config_that_is_wrong_is_dropped_and_so_is_one_that_raises(device):
    @cb.autotune([{"bias": "one"}, {"bias": 1.0, "slow": True}, {"bias": 1.01}, {"extra": 1}])
    def shift(x, out, *, bias=1.0, slow=False, extra=0):
        lose_if(slow)
        add_to.forall(x.size + extra)(x, out, bias)

    out = cb.empty(3, device=device)
    shift(ones(3, device), out)
    assert out.numpy().tolist() == [2, 2, 2]
    assert winner(shift) == {"bias": 1.0, "slow": True}
    report = shift.report()
    assert "out[0] is 2.01, but the first working config gave 2.0" in report
    assert "KernelIndexError" in report and "KernelCompileError" in report
    assert repr(report) == str(report)


@pytest.mark.parametrize(
    ("first", "other", "options", "agree"),
    [
        (np.float32([1, 1, 1e-9]), np.float32([1, 1 + 1e-6, 1e-6]), {}, True),
        (np.float32([1e-9, 1e-9]), np.float32([1e-9, 2e-9]), {}, False),
        (np.float32([1e9, 1, 1]), np.float32([1e9, 1, 2]), {}, False),
        (np.float64([1]), np.float64([1 + 1e-6]), {}, False),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), {}, True),
        (np.float32([1, 1]), np.float32([1, np.nan]), {"atol": 1e9}, False),
        (np.int64([2**62]), np.int64([2**62 + 1]), {}, False),
        (np.uint8([3]), np.uint8([2]), {"atol": 1}, True),
        (np.array([1, 2], cb.bf16), np.array([1.01, 2], cb.bf16), {}, True),
        (1.0, 1.05, {"rtol": 0.1}, True),
        ((1.0, 2), (1.0, 3), {}, False),
        (np.zeros(2), np.zeros(3), {}, False),
        (1.0, None, {}, False),
    ],
)
def test_returned_values_are_compared_within_the_tolerance(first, other, options, agree):
    @cb.autotune([{"which": 0}, {"which": 1}], **options)
    def give(*, which):
        return (first, other)[which]

    give()
    assert (reasons(give) == [None, None]) == agree


def test_an_output_that_is_no_argument_is_compared_and_a_temporary_is_not():
    out = np.zeros(2, np.float32)

    @cb.autotune(
        [{"bias": 1.0, "junk": 0.0}, {"bias": 1.0, "junk": 1.0}, {"bias": 2.0, "junk": 0.0}]
    )
    def shift(x, *, bias, junk):
        add_to.forall(2)(x, np.empty_like(x), junk)
        add_to.forall(2)(x, out, bias)

    shift(np.ones(2, np.float32))
    assert [reason is None for reason in reasons(shift)] == [True, True, False]
    assert out.tolist() == [2, 2]


def test_a_winner_that_cannot_take_a_later_input_gives_way(device):
    @cb.autotune([{"size": 1}, {"size": 4}], key=lambda x, out: cb.bucket(x.size))
    def row_sums(x, out, *, size):
        lose_if(size == 1)
        out[...] = 0
        add_row_sums.forall(len(x))(cb.vectorized(x, size), out)

    x, out = ones((64, 8), device), cb.empty(64, device=device)
    before = cb.cache_info().tunes
    for rows, total in [(x, 8), (ones((64, 7), device), 7), (x[:, 1:], 7), (x, 8)] * 2:
        row_sums(rows, out)
        assert out.numpy().tolist() == [total] * 64
    assert (winner(row_sums), cb.cache_info().tunes) == ({"size": 4}, before + 1)


def test_what_a_winner_wrote_before_it_failed_is_undone(device):
    @cb.autotune([{"assume": None}, {"assume": 8}], key=lambda x, out: None)
    def add_sums(x, out, *, assume):
        lose_if(assume is None)
        scale.forall(out.size)(out, 2.0)
        add_columns.forall(len(x))(x, out, assume or x.shape[1])

    for columns in (8, 7):
        out = ones(4, device)
        add_sums(ones((4, columns), device), out)
        assert out.numpy().tolist() == [2 + columns] * 4


def test_a_winner_that_fails_on_a_scalar_gives_way_only_if_it_wrote_nothing():
    def make(write_first):
        @cb.autotune([{"step": 1}, {"step": 4}])
        def update(x, n, *, step):
            lose_if(step == 1)
            scale.forall(1)(x if write_first else x.copy(), 2.0)
            if n % step:
                raise ArithmeticError("not a multiple")
            scale.forall(1)(x, 3.0)

        update(np.ones(1, np.float32), 4)
        return update

    x = np.ones(1, np.float32)
    make(False)(x, 5)
    assert x[0] == 3
    with pytest.raises(ArithmeticError, match="No other config was tried"):
        make(True)(x, 5)


def test_if_no_config_works_the_error_gives_each_reason():
    @cb.autotune([{"units": 4096}, {"units": -1}])
    def launch(x, *, units):
        scale[1, units](x, 2.0)

    with pytest.raises(cb.CubeletError, match=r"(?s)units=4096: LaunchError.*units=-1: ValueError"):
        launch(np.ones(1, np.float32))


def test_threads_that_ask_at_once_tune_once():
    gate, before = threading.Barrier(4), cb.cache_info().tunes

    def call(x):
        gate.wait()
        double(x)
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, np.ones((4, 3), np.float32))) == [[2, 2, 2]] * 4
    assert cb.cache_info().tunes == before + 1


def test_a_clear_loser_goes_early_and_the_budget_stops_new_trials():
    runs = []

    def record(*, slow, tag=0):
        runs.append(slow)
        lose_if(slow)

    cb.autotune([*SLOW_THEN_FAST, {"slow": False, "tag": 1}])(record)()
    assert runs.count(True) == 2
    hurried = cb.autotune(SLOW_THEN_FAST, budget=0.01)(record)
    hurried()
    assert winner(hurried) == {"slow": True}
    assert "not tried" in hurried.report()


def test_with_tuning_off_the_first_config_that_works_runs(monkeypatch):
    @cb.autotune([{"factor": "two"}, {"factor": 2.0}, {"factor": 3.0}])
    def multiply(x, *, factor):
        assert factor != 3.0
        scale.forall(x.size)(x, factor)

    x, before = np.ones(2, np.float32), cb.cache_info().tunes
    monkeypatch.setenv("CUBELET_AUTOTUNE", "never")
    with pytest.raises(ValueError, match="CUBELET_AUTOTUNE must be 'on' or 'off', not 'never'"):
        multiply(x)
    monkeypatch.setenv("CUBELET_AUTOTUNE", "off")
    multiply(x)
    assert (x.tolist(), cb.cache_info().tunes) == ([2, 2], before)
    assert "AssertionError" not in multiply.report()


def test_a_long_tuning_shows_a_bar_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr("cubelet.tune.timing.BAR_DELAY", 0.0)
    double(np.ones(5000, np.float32))
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    double(np.ones(9000, np.float32))
    assert "tuning double" in capsys.readouterr().err


def test_the_logger_says_what_was_tuned_and_why(caplog):
    with caplog.at_level(logging.INFO, "cubelet"):
        double(np.ones(300, np.float32))
    assert "tuning double for key 512 on cpu: nothing is stored" in caplog.text
    assert "using slow=False" in caplog.text


def test_redefining_a_kernel_tunes_again(monkeypatch):
    @cb.kernel
    def subtract(x, factor):
        x[cb.ABSOLUTE_POS] -= factor

    x = np.ones(20, np.float32)
    double(x)
    before = cb.cache_info().tunes
    monkeypatch.setitem(globals(), "scale", subtract)
    double(x)
    assert (x[0], cb.cache_info().tunes) == (0, before + 1)


def test_a_tuned_function_pickles_by_reference_or_by_value():
    @cb.autotune([{"factor": 2.0}])
    def local(x, *, factor):
        scale.forall(x.size)(x, factor)

    x = np.ones(1, np.float32)
    local(x)
    pickle.loads(cloudpickle.dumps(local))(x)
    assert x[0] == 4
    assert pickle.loads(pickle.dumps(double)) is double


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: cb.autotune([]), ValueError, "at least one config"),
        (lambda: cb.autotune({"tile": [8, 16]}), TypeError, "list of dicts"),
        (lambda: cb.autotune(lose_if), TypeError, "list of dicts"),
        (lambda: cb.autotune([{}], key=["n"]), TypeError, "key must be a function"),
        (lambda: cb.autotune([{}], rtol=-1), ValueError, "rtol must be 0 or more"),
        (lambda: cb.autotune([{"tile": 8}])(lose_if), TypeError, "cannot take {'tile': 8}"),
        (lambda: cb.autotune([{}])(scale), TypeError, "a function that launches 'scale'"),
        (lambda: cb.autotune([{}], key=lambda s: [s])(lose_if)(0), TypeError, "must be hashable"),
        (lambda: cb.autotune(SLOW_THEN_FAST)(lose_if)(slow=1), TypeError, "gets slow from its"),
    ],
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_the_librarys_own_routines_are_ranked_once(device):
    def trial(slow):
        lose_if(slow)
        scale.forall(1)(ones(1, device), 1 / (slow != 2))

    before = cb.cache_info().tunes
    assert rank("routine", 8, device, lambda: [1, 2, 0], trial) == [0, 1]
    assert rank("routine", 8, device, pytest.fail, pytest.fail) == [0, 1]
    assert cb.cache_info().tunes == before + 1
