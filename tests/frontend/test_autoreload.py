import pytest

from tests.support import run_script


def test_autoreload_reaches_kernels_and_helpers_that_were_imported_by_name(tmp_path):
    pytest.importorskip("IPython")
    script = """
        import os, pathlib, time, IPython

        MODULE = '''
        import cubelet as cb

        def plain(v):
            return v * {}

        @cb.func
        def decorated(v):
            return v * {}

        @cb.kernel
        def fill(x):
            x[0] = plain(x[3]) + {}
        '''
        LOCAL = '''
        @cb.kernel
        def local(x):
            x[1], x[2] = plain(x[3]), decorated(x[3])
        '''
        path, edits = pathlib.Path(__file__).with_name("edited.py"), iter(range(1, 9))
        os.environ["IPYTHONDIR"] = str(path.parent)

        def write(*numbers):
            path.write_text(MODULE.format(*numbers))
            os.utime(path, (time.time() + 10 * next(edits),) * 2)

        def cell(text):
            IPython.InteractiveShell.instance().run_cell(text, store_history=True).raise_error()

        write(1, 2, 10)
        cell("%load_ext autoreload")
        cell("%autoreload 2")
        cell("from edited import *; import numpy; x = numpy.ones(4, int)")
        cell(LOCAL)
        for numbers in (1, 2, 10), (3, 2, 10), (3, 2, 20), (3, 4, 20), (5, 4, 30):
            write(*numbers)
            cell("for _ in range(3): fill.forall(1)(x); local.forall(1)(x)")
            cell("print(*x[:3])")
    """
    printed = run_script(script, directory=tmp_path)
    assert printed.splitlines() == ["11 1 2", "13 3 2", "23 3 2", "23 3 4", "35 5 4"]
