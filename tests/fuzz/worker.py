"""Compare in a child process, so that a crash or a hang is a finding like any other."""

import faulthandler
import multiprocessing
import os
import tempfile

from tests.fuzz.compare import Comparison, Finding


class Worker:
    """A `Comparison` that outlives whatever a case does to it."""

    def __init__(self, device, timeout, every_mapping=False):
        self._device, self.timeout, self._every_mapping = device, timeout, every_mapping
        self._cache = tempfile.TemporaryDirectory(prefix="cubelet-fuzz-")
        self._start()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (self._device, theirs, self._cache.name, self._every_mapping)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.profile = self._pipe.recv()

    def _stop(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def __call__(self, source):
        self._pipe.send(source)
        try:
            if self._pipe.poll(self.timeout):
                return self._pipe.recv()
            finding = Finding("hang", f"no answer in {self.timeout} s")
        except EOFError:
            self._process.join()
            finding = Finding("crash", f"exit status {self._process.exitcode}")
        self._stop()
        self._start()
        return finding

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stop()
        self._cache.cleanup()


def _serve(device, pipe, cache, every_mapping):
    faulthandler.enable()
    os.environ.update(CUBELET_CACHE_DIR=cache, CUBELET_VERIFY_IR="1")
    compare = Comparison(device, every_mapping)
    pipe.send(compare.profile)
    while True:
        try:
            source = pipe.recv()
        except EOFError:
            return
        pipe.send(compare(source))
