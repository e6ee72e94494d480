"""`cb.jax_op`, beside the same functions written in JAX."""

import numpy as np
import pytest

import cubelet as cb
from tests.autodiff.reference import sample

jax = pytest.importorskip("jax")
jnp = jax.numpy


@cb.kernel
def pick(table, indices, power, out):
    i = cb.ABSOLUTE_POS
    out[i] = table[indices[i]] ** power * table[i]


def picked(table, indices, power=2):
    out = cb.empty_like(table)
    pick.forall(len(out))(table, indices, power, out)
    return out


ours = cb.jax_op(picked)
INDICES = np.array([4, 0, 0, 2, 1], np.int32)


def theirs(table, indices, power=2):
    return table[indices] ** power * table


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), found, expected)


TRANSFORMS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "grad": jax.grad,
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(f)),
    "vmap of grad": lambda f: lambda x: jax.vmap(jax.grad(f))(jnp.stack([x, x * 2])),
    "grad of vmap": lambda f: jax.grad(lambda x: jax.vmap(f)(jnp.stack([x, x * 2])).sum()),
    "scan": lambda f: jax.grad(
        lambda x: jax.lax.scan(lambda c, _: (c / 2, f(c)), x, length=2)[1][1]
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_works_under_a_transform(name):
    def loss(operator):
        return TRANSFORMS[name](lambda x: jnp.sin(operator(x, INDICES, power=3)).sum())

    x = jnp.asarray(sample(5))
    assert_close(loss(ours)(x), loss(theirs)(x))


def test_tuples_pytrees_and_writes_to_an_argument():
    @cb.jax_op
    def several(tree):
        tree["x"] *= tree["y"]
        return tree["x"].T, cb.argmax(tree["x"]), cb.sum(tree["y"]), tree["y"]

    def in_jax(tree):
        product = tree["x"] * tree["y"]
        return product.T, product.argmax(), tree["y"].sum(), tree["y"]

    tree = {"x": jnp.asarray(sample(3, 5)), "y": jnp.asarray(sample(5))}
    assert_close(several(tree), in_jax(tree))
    gradients = [
        jax.grad(lambda t, f=f: f(t)[0].var() + f(t)[3][1])(tree) for f in (several, in_jax)
    ]
    assert_close(*gradients)
    assert_close(tree["x"], sample(3, 5))


def test_kernels_use_xlas_own_buffers():
    x = jnp.asarray(sample(5))
    with cb.client().profile() as profile:
        jax.block_until_ready(jax.value_and_grad(lambda x: ours(x, INDICES).sum())(x))
    assert "pick" in profile.kernels and "copy_elements" not in profile.kernels


def test_a_hand_written_gradient():
    operator = cb.jax_op(
        lambda x, factor: x * 2, backward=lambda args, y, dy: (dy * y * args[1], None)
    )
    x = jnp.asarray(sample(5))
    assert_close(jax.jit(jax.grad(lambda x: operator(x, 10).sum()))(x), 20 * x)


def test_errors_reach_the_caller():
    with pytest.raises(cb.CubeletError, match="cannot read an array"):
        cb.jax_op(lambda x: x * x[0].item())(jnp.ones(2))
    with pytest.raises(Exception, match="index 9 is out of bounds for table"):
        ours(jnp.ones(5), INDICES + 5).block_until_ready()
    # XLA drops the forward call here, since nothing uses its result.
    gradient = jax.jit(jax.grad(lambda x: ours(x, INDICES + 5).sum()))
    with pytest.raises(Exception, match="index 9 is out of bounds for table"):
        gradient(jnp.ones(5)).block_until_ready()
