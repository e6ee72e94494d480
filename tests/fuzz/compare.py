"""Run a case on `sim` and on a device, and say how they differ."""

import dataclasses
import itertools
import linecache
import traceback
import warnings
from dataclasses import dataclass

import numpy as np

import cubelet as cb
from cubelet.backends.sim.runtime import SimRuntime
from cubelet.runtime.contract.client import ComputeClient
from tests.devices import TEST_DEVICES, open_device
from tests.fuzz.mappings import each_mapping
from tests.fuzz.state import Profile
from tests.support import run

_numbers = itertools.count()


@dataclass(frozen=True)
class Finding:
    kind: str
    """Two findings of one kind may have one cause, so shrinking keeps it."""
    detail: str = ""


class _Reference(SimRuntime):
    """`sim` with another device's index width and plane width."""

    prefix = "sim"

    def __init__(self, target, plane_dim):
        self._target = dataclasses.replace(
            target, planes_run_in_turn=False, plane_dim_min=plane_dim, plane_dim_max=plane_dim
        )

    def target_properties(self):
        return self._target


@cb.kernel
def _note_plane_dim(out):
    out[cb.UNIT_POS] = cb.PLANE_DIM


def _plane_dim(device):
    """On `wgpu` the driver chooses, and the fuzzer needs one that always chooses alike."""
    return int(run(device, _note_plane_dim[1, 1], np.zeros(1, np.int32))[0])


class Comparison:
    def __init__(self, name, every_mapping=False):
        """With `every_mapping`, a cpu kernel must also give the same bits under each."""
        self.every_mapping = every_mapping
        self.device = open_device(name)
        plane_dim = _plane_dim(self.device)
        runtime, properties = _Reference(self.device.target, plane_dim), self.device.properties
        self.reference = ComputeClient(runtime, runtime.enumerate_all_devices()[0])
        self.profile = Profile(
            types=tuple(sorted(t.name for t in properties.element_types if not t.is_bool)),
            index_bits=self.device.target.index_bits,
            plane_dim=plane_dim if properties.has_plane_ops else 0,
            max_units=properties.max_units_per_cube,
            ieee=TEST_DEVICES[name].device != "wgpu",
        )

    def __call__(self, source):
        """A finding, or None if the device does what `sim` does."""
        return self.check(_load(source))

    def check(self, launch):
        expected = _outcome(launch, self.reference)
        if isinstance(expected, Exception) and not _is_fault(expected):
            return _unexpected("sim", expected)
        if not self.every_mapping:
            return self._compare(expected, _outcome(launch, self.device))
        first = None
        for name in each_mapping(launch.__globals__["fuzzed"]):
            actual = _outcome(launch, self.device)
            first = actual if first is None else first
            finding = self._compare(expected, actual) or _other_bits(first, actual)
            if finding:
                return Finding(finding.kind, f"With {name()}:\n{finding.detail}")
        return None

    def _compare(self, expected, actual):
        if isinstance(actual, Exception) and not _is_fault(actual):
            return _unexpected("the device", actual)
        if isinstance(expected, Exception) or isinstance(actual, Exception):
            if _summary(expected) == _summary(actual):
                return None
            kind = f"sim {_verb(expected)}, and the device {_verb(actual)}"
            return Finding(kind, "\n".join(str(x) for x in (expected, actual) if _is_fault(x)))
        differences = [_difference(name, expected[name], actual[name]) for name in expected]
        return Finding("wrong result", "".join(differences)) if any(differences) else None


def _other_bits(first, actual):
    """A NaN's own bits are not kept from one mapping to another, but a zero's sign is."""
    if isinstance(actual, Exception):
        return None
    for name, array in actual.items():
        ours, theirs = (a.astype(np.float64) for a in (array, first[name]))
        if ((np.signbit(ours) != np.signbit(theirs)) & (ours == 0)).any():
            return Finding("other bits", f"a zero in {name} has another sign")
    return None


def replay(launch, device, every_mapping=False):
    """What a saved case does when it is run as a script."""
    if finding := Comparison(device, every_mapping).check(launch):
        raise SystemExit(f"{finding.kind}\n{finding.detail}")
    print(f"{device} agrees with sim")


def _load(source):
    path = f"<fuzzed {next(_numbers)}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    namespace = {"__name__": "fuzzed"}
    exec(compile(source, path, "exec"), namespace)
    return namespace["launch"]


def _outcome(launch, device):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cb.KernelWarning)  # Random code is seldom meant.
            return launch(device)
    except Exception as error:
        return error


def _is_fault(outcome):
    return isinstance(outcome, (cb.KernelIndexError, cb.KernelAssertionError))


def _summary(outcome):
    return (type(outcome), outcome.location) if _is_fault(outcome) else None


def _verb(outcome):
    return f"raises {type(outcome).__name__}" if _is_fault(outcome) else "finishes"


def _unexpected(who, error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    detail = "".join(traceback.format_exception(error, limit=-6))
    return Finding(f"{who} raises {type(error).__name__} in {frame.name}", detail)


def _difference(name, expected, actual):
    """Zeros of either sign are equal, and so are NaNs. The gaps in a view must not change."""
    if _same(expected.base, actual.base).all():
        return ""
    wrong = np.argwhere(~_same(expected, actual))
    if not len(wrong):
        return f"memory between the elements of {name} was written\n"
    lines = [f"{name}: {len(wrong)} of {expected.size} elements differ"]
    for index in map(tuple, wrong[:6].tolist()):
        lines.append(f"  {name}{list(index)} is {actual[index]}, and {expected[index]} on sim")
    return "\n".join(lines) + "\n"


def _same(a, b):
    return (a == b) | ((a != a) & (b != b))
