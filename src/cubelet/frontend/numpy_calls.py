"""What NumPy's array functions, `complex` and `cmath` mean in a kernel."""

from __future__ import annotations

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet import language
from cubelet.frontend.calls import SUBSTITUTES
from cubelet.frontend.frame import Flow
from cubelet.frontend.python_calls import run_python
from cubelet.frontend.values import is_static
from cubelet.language import folds, numpy_functions, products, transcendental
from cubelet.language.complex_numbers import is_complex, make_complex, split
from cubelet.language.elementwise import as_operand
from cubelet.language.scalar import is_number

_MAKERS = (
    "array asarray copy full zeros ones full_like zeros_like ones_like eye identity arange "
    "linspace stack concatenate hstack vstack column_stack roll tril triu diag diagonal transpose "
    "swapaxes reshape ravel flip diff"
)
_FOLDS = "sum prod mean var std amin amax any all argmin argmax count_nonzero"


def substitute(original: Any, function: Callable[..., Any], *, is_maker: bool = False) -> None:
    """Have kernels call `function` in place of `original`.

    Unless it makes an array, Python's own serves when every argument is a plain Python value.
    """

    def either(flow: Flow, *args: Any, **kwargs: Any) -> Any:
        if not is_maker and is_static(args) and is_static(kwargs):
            return run_python(flow, original, args, kwargs)
        flow.expose(*args, *kwargs.values())
        return function(*map(flow.admit, args), **kwargs)

    SUBSTITUTES[id(original)] = either


for _name in _MAKERS.split():
    substitute(getattr(np, _name), getattr(numpy_functions, _name), is_maker=True)
substitute(np.empty, numpy_functions.zeros, is_maker=True)
substitute(np.empty_like, numpy_functions.zeros_like, is_maker=True)
for _module, _names in (
    (folds, _FOLDS),
    (products, "dot inner outer cross"),
    (numpy_functions, "allclose trace vdot cumsum real imag conjugate angle"),
):
    for _name in _names.split():
        substitute(getattr(np, _name), getattr(_module, _name))
substitute(np.shape, lambda a: getattr(as_operand(a), "shape", ()))
substitute(np.ndim, lambda a: getattr(as_operand(a), "ndim", 0))
substitute(
    np.size,
    lambda a, axis=None: (
        getattr(as_operand(a), "size", 1) if axis is None else as_operand(a).shape[axis]
    ),
)
substitute(np.isscalar, lambda element: is_number(element) or is_complex(element))
substitute(np.min, folds.amin)
substitute(np.max, folds.amax)
substitute(np.linalg.norm, folds.norm)


def _complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    if is_number(real) and is_number(imag):
        return make_complex(real, imag)
    (a, b), (c, d) = split(real), split(imag)
    if is_static(imag) and imag == 0:  # Adding that zero would lose the sign of another.
        return make_complex(a, b)
    return make_complex(a - d, b + c)


def _of_complex(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`cmath` takes a real number as a complex one."""
    return lambda z: function(_complex(z))


def _log(z: Any, base: Any = None) -> Any:
    found = transcendental.log(_complex(z))
    return found if base is None else found / (cmath.log(base) if is_static(base) else _log(base))


substitute(complex, _complex)
for _name in "exp log10 sqrt sin cos tan sinh cosh tanh isnan isinf isfinite".split():  # noqa: SIM905
    substitute(getattr(cmath, _name), _of_complex(getattr(language, _name)))
substitute(cmath.log, _log)
substitute(cmath.phase, _of_complex(numpy_functions.angle))
substitute(cmath.polar, _of_complex(lambda z: (abs(z), numpy_functions.angle(z))))
substitute(
    cmath.rect,
    lambda r, phi: make_complex(r * transcendental.cos(phi), r * transcendental.sin(phi)),
)
