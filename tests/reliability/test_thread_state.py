"""Results do not depend on a thread's floating-point mode, nor on the size of its stack."""

import platform

import pytest

from cubelet.backends.cpu import float_mode, llvm
from cubelet.backends.cpu.machine import find_machine
from tests.support import run_script

_MODES = {  # Flush to zero, and round upwards.
    "x86_64": (0x9FC0, 0x5F80),
    "aarch64": (1 << 24, 1 << 22),
}


@pytest.mark.parametrize(("target", "instruction"), [("haswell", "ldmxcsr"), ("aarch64", "fpcr")])
def test_the_mode_can_be_set_on_each_architecture(target, instruction):
    machine = find_machine(target)
    text = str(float_mode.constants(machine.architecture)["FLOAT_MODE"]).replace("internal ", "")
    assert instruction in llvm.assembly(text, machine).lower()


def test_kernels_ignore_the_floating_point_mode_and_leave_it_as_it_was():
    architecture = find_machine("host").architecture
    if architecture not in _MODES:
        pytest.skip(f"the floating-point mode of {platform.machine()} is not known")
    script = f"""
        import ctypes
        import numpy as np
        import cubelet as cb
        from cubelet.backends.cpu import float_mode, llvm
        from cubelet.backends.cpu.jit import Library
        from cubelet.backends.cpu.machine import find_machine

        text = float_mode.constants({architecture!r})["FLOAT_MODE"].replace("internal ", "")
        code = llvm.object_code(text, find_machine("host"))
        library = Library(code, ["set_float_mode"], {{}})
        set_mode = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["set_float_mode"])
        default = float_mode.constants({architecture!r})["DEFAULT_FLOAT_MODE"]

        @cb.kernel
        def divide(x, y, out):
            i = cb.ABSOLUTE_POS
            out[i] = x[i] / y[i]

        cb.set_num_threads(3)
        x = np.resize(np.array([1e-40, 1, 2, 1e-37], np.float32), 1 << 20)
        y = np.resize(np.array([1, 25, 7, 1000], np.float32), x.size)
        right = (x / y).tobytes()
        for mode in (*{_MODES[architecture]}, default):  # The workers start under the first.
            set_mode(mode)
            theirs = (x / y).tobytes()
            assert (theirs == right) == (mode == default)
            for n in (8, x.size) * 4:
                out = np.empty(n, np.float32)
                divide.forall(n)(x, y, out)
                assert right.startswith(out.tobytes()), (mode, n)
            assert (x / y).tobytes() == theirs
    """
    run_script(script)


def test_workers_have_a_stack_of_their_own_size():
    script = """
        import contextlib, threading
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def spill(x):
            tables = [cb.local(cb.f32, 32) for _ in range(8)]
            i = cb.ABSOLUTE_POS
            for table in tables:
                for j in range(32):
                    table[j] = x[i] + j
            x[i] = sum(table[int(x[i])] for table in tables)

        for size in (1 << 15, 1 << 16, 1 << 17, 1 << 18):  # The least that this platform allows.
            with contextlib.suppress(ValueError):
                threading.stack_size(size)
                break
        cb.set_num_threads(2)
        x = np.ones(10**6, np.float32)
        spill.forall(x.size)(x)
        assert (x == 16).all()
        assert threading.stack_size() == size
    """
    run_script(script)


def test_a_thread_with_the_least_stack_can_repeat_a_launch_and_learn_of_its_fault():
    script = """
        import contextlib, threading
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def count(x):
            x[cb.ABSOLUTE_POS, 0] += 1

        def launch():
            x = np.zeros((10**6, 1), np.float32)
            try:
                count.forall(x.size + 1)(x)
            except cb.KernelIndexError as error:
                print(error.message)

        cb.set_num_threads(2)
        launch()
        for size in (1 << 15, 1 << 16, 1 << 17, 1 << 18):  # The least that this platform allows.
            with contextlib.suppress(ValueError):
                threading.stack_size(size)
                break
        threading.Thread(target=launch).start()
    """
    message = "index (1000000, 0) is out of bounds for x with shape (1000000, 1)\n"
    assert run_script(script, env={"CUBELET_DEVICE": "cpu"}) == 2 * message
