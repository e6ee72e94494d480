"""Record arrays: the same function, run by NumPy on `np.recarray`, is the reference."""

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import expand, kernel_of
from tests.support import needs, run


def particles(align, real="f4", small="i4"):
    tag = np.dtype([("kind", small), ("charge", real)], align=align)
    fields = [("flag", small), ("mass", real), ("v", real, 3), ("tags", tag, 2), ("z", "c8")]
    p = np.zeros(41, np.dtype(fields, align=align)).view(np.recarray)
    rng = np.random.default_rng(0)
    for field in (p.flag, p.mass, p.v, p.tags.kind, p.tags.charge, p.z):
        field[...] = rng.integers(1, 9, field.shape)
    return p


def step(p, q, i):
    one = p[i]
    one.mass += 1
    p[i]["v"] *= p["mass"][i]
    p[i].v[1] = p.tags.charge[i].sum()
    p.z[i] = p[i].z * 1j
    for k in range(2):
        one["tags"][k]["kind"] -= one.flag
    q[i] = one if one.flag > 4 else p[i]
    q["tags"][i, 0] = (7, one.mass)


@cb.kernel
def step_all(p, q):
    step(p, q, cb.ABSOLUTE_POS)


def assert_as_numpy(launch, p):
    q = np.zeros_like(p)
    expected_p, expected_q = p.copy(), q.copy()
    for i in range(len(p)):
        step(expected_p, expected_q, i)
    launch(p, q)
    np.testing.assert_array_equal(p, expected_p)
    np.testing.assert_array_equal(q, expected_q)


@pytest.mark.parametrize("name", ["cpu", "sim"])
@pytest.mark.parametrize("align", [False, True])
def test_packed_and_padded_records_of_any_stride(name, align):
    for _ in range(3):  # The last goes through a dispatcher.
        p = particles(align, "f8", "i1")[::-2]
        launch = step_all.forall(len(p))
        assert_as_numpy(launch if name == "cpu" else lambda *args: run(name, launch, *args), p)  # noqa: B023


@pytest.mark.core
def test_asarray_moves_records_to_a_device(device):
    def launch(p, q):
        moved = [cb.asarray(array, device=device).copy() for array in (p, q)]
        step_all.forall(len(p))(*moved)
        p[:], q[:] = (array.numpy() for array in moved)

    assert_as_numpy(launch, particles(True))


def test_units_may_share_an_aligned_field_but_not_a_packed_one(device):
    kernel = kernel_of("x[0].mass += 1")
    p = particles(True)
    before = p.mass[0]
    assert run(device, kernel.forall(300), p).mass[0] == before + 300
    needs(device, cb.u8)
    with pytest.raises(cb.KernelAssertionError, match="align=True"):
        run(device, kernel.forall(300), particles(False, small="i1"))


def test_a_bad_index_names_the_field(device):
    with pytest.raises(cb.KernelIndexError, match=r"index 41 .* x\.\w+ with shape \(41,\)"):
        run(device, kernel_of("x[cb.ABSOLUTE_POS].mass = 0").forall(42), particles(True))


REFUSED = {
    "x[0].mas": "has no `mas`.\n.*mass",
    "x[0]['mas']": "no field 'mas'.\nIt has mass",
    "x[0]['name']": "holds <U4, which a kernel cannot use",
    "x[0] = x[1]": "whole record cannot be assigned",
    "x[0] + 1": "records, which have no arithmetic",
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_records_lack_is_refused(body):
    with pytest.raises(cb.KernelCompileError, match=REFUSED[body]):
        expand(kernel_of(body), np.zeros(2, [("mass", "f8"), ("name", "U4")]))
