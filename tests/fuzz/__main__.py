"""Run random kernels on a device and on `sim`, and shrink any on which the two differ.

Case `k` of a run has the seed `--seed` plus `k`, so `--seed S --count 1` runs one again.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.devices import TEST_DEVICES
from tests.fuzz.cases import generate
from tests.fuzz.plain import generate_plain
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Worker

_FOOTER = """

if __name__ == "__main__":
    from tests.fuzz.compare import replay

    replay(launch, {device!r}, {every_mapping})
"""


def parse(arguments):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("--device", choices=list(TEST_DEVICES), default="cpu")
    add("--every-mapping", action="store_true", help="on a cpu, try each width and several threads")
    add("--plain", action="store_true", help="run short kernels of the kinds that people write")
    add("--count", type=int, default=100, help="how many kernels to run")
    add("--seed", type=int, default=0, help="the seed of the first")
    add("--failures", type=int, default=3, help="stop after so many")
    add("--shrink", type=float, default=60, metavar="SECONDS", help="the time for each failure")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="what counts as a hang")
    add("--out", type=Path, default=Path(tempfile.gettempdir()), help="where to save failures")
    return parser.parse_args(arguments)


def report(worker, options, seed, case, finding):
    print(f"seed {seed}: {finding.kind}", flush=True)
    findings = [finding]

    def still_fails(source):
        found = worker(source)
        if found and found.kind == finding.kind:
            findings.append(found)
        return findings[-1] is found

    source = shrink(case, still_fails, options.shrink).source()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"fuzz_{options.device}_{seed}.py"
    path.write_text(source + _FOOTER.format(**vars(options)), encoding="utf-8")
    print(
        f"{source}\n{findings[-1].detail}\nRun it again: PYTHONPATH=. python {path}\n", flush=True
    )


def main(arguments=None):
    options, start = parse(arguments), time.monotonic()
    failed, done = [], 0
    with Worker(options.device, options.timeout, options.every_mapping) as worker:
        while done < options.count and len(failed) < options.failures:
            seed, done = options.seed + done, done + 1
            case = (generate_plain if options.plain else generate)(seed, worker.profile)
            if finding := worker(case.source()):
                failed.append(seed)
                report(worker, options, seed, case, finding)
    outcome = f"seeds {failed} failed" if failed else "all agree with sim"
    print(f"{done} kernels on {options.device} in {time.monotonic() - start:.0f} s: {outcome}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
