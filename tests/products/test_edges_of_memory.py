"""The CPU's routine touches nothing outside its operands. A failure here is a crash."""

from tests.reliability.test_edges_of_memory import FENCED
from tests.support import run_script

PRODUCTS = """
@cb.kernel
def product(a, b, out):
    cb.cube_matmul(a, b, out, add=True)

rooms = [room() for _ in range(3)]
for dtype, order in [(np.float32, "C"), (cb.bf16.dtype, "F")]:
    for m, n, k in [(5, 7, 9), (13, 17, 8), (14, 64, 32), (19, 81, 64), (7, 48, 5)]:
        for at_end in (False, True):
            a, b, out = (
                fenced(memory, rows * columns, dtype, at_end).reshape((rows, columns), order=order)
                for memory, (rows, columns) in zip(rooms, [(m, k), (k, n), (m, n)])
            )
            a[...] = b[...] = out[...] = 1
            product[1, 1](a, b, out)
            assert (out == k + 1).all()
print("done")
"""


def test_ragged_operands_may_lie_against_forbidden_pages():
    assert run_script(FENCED + PRODUCTS) == "done\n"
