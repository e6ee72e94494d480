"""`torch_op` and `jax_op`. Each imports its framework only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cubelet.autodiff.operators import Operator


def torch_op(
    function: Callable[..., Any], /, *, backward: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Make a function that launches kernels a PyTorch operator, with its gradient.

    It works under `torch.compile(fullgraph=True)` and `torch.export`. Tensors are used where they
    lie, and are copied only if the function writes to them.

    Parameters
    ----------
    function : callable
        From `DeviceArray`s to one, or to a tuple of them. Arguments that are no tensors are static.
        It is first run with no values, to find the results' shapes, so it cannot read an array.
    backward : callable, optional
        `backward(args, result, cotangent)` gives a gradient, or `None`, for each argument. By
        default the function is differentiated.

    Returns
    -------
    torch.library.CustomOpDef
        It takes the function's arguments, with tensors for arrays.

    Raises
    ------
    GradientError
        From a call, if the function reads an array or does what `grad` refuses.

    Examples
    --------
    >>> import torch
    >>> norm = cb.torch_op(lambda x: cb.sum(x * x) ** 0.5)
    >>> x = torch.tensor([3.0, 4.0], requires_grad=True)
    >>> torch.autograd.grad(norm(x), x)
    (tensor([0.6000, 0.8000]),)
    """
    from cubelet.integrations.torch_op import TorchOperator

    return TorchOperator(Operator(function, backward))


def jax_op(
    function: Callable[..., Any], /, *, backward: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Make a function that launches kernels a JAX operator, with its gradient.

    It works under `jax.jit`, `jax.grad` and `jax.vmap`, which calls it once for each element of the
    batch. Kernels read and write XLA's own buffers.

    Parameters
    ----------
    function, backward : callable
        As for `torch_op`. JAX's and NumPy's arrays are the arrays, and the rest is static.

    Returns
    -------
    callable
        It takes the function's arguments, and gives JAX's arrays.

    Raises
    ------
    GradientError
        As `torch_op` does.

    Examples
    --------
    >>> import jax
    >>> norm = cb.jax_op(lambda x: cb.sum(x * x) ** 0.5)
    >>> jax.jit(jax.grad(norm))(jax.numpy.array([0.0, 4.0])).tolist()
    [0.0, 1.0]
    """
    from cubelet.integrations.jax_op import operator_for_jax

    return operator_for_jax(Operator(function, backward))
