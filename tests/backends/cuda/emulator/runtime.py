"""Cubelet's CUDA runtime, over the stand-in for the driver."""

from cubelet.backends.cuda import nvrtc
from cubelet.backends.cuda.compiler import GENERATED_FLAGS
from cubelet.backends.cuda.driver import Driver
from cubelet.backends.cuda.runtime import CudaRuntime
from cubelet.ir import Space
from cubelet.runtime.contract.compiler import program_of
from tests.backends.cuda.emulator.driver import StandInDriver


class EmulatedRuntime(CudaRuntime):
    """Each generated kernel is compiled for its GPU, and for `also_for` to see that it can be.

    With `api`, calls go through that, which must lead to the stand-in.
    """

    prefix = "emulated-cuda"

    def __init__(self, stand_in=None, *, also_for=(), api=None):
        self.stand_in = stand_in or StandInDriver()
        self.driver = Driver(api or self.stand_in)
        self._also_for = also_for

    def create_server(self, device):
        server = super().create_server(device)
        server.__class__ = _emulated(type(server), self.stand_in, self._also_for)
        return server


def _emulated(server_class, stand_in, also_for):
    class EmulatedServer(server_class):
        def load(self, compiled, definition):
            entry, name = compiled.metadata["entry"], compiled.metadata["name"]
            for architecture in also_for if definition else ():
                assert nvrtc.build(compiled.source, entry, architecture, GENERATED_FLAGS).image
            expression = entry if definition else name
            local = program_of(definition).bytes_in(Space.LOCAL) if definition else 0
            stand_in.sources[compiled.binary] = compiled.source, expression, entry, local
            return super().load(compiled, definition)

    return EmulatedServer
