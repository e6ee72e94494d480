"""Derive every polynomial and constant of `cubelet.stdlib`, and write `coefficients.py` there.

Run `python scripts/coefficients.py` after changing a fit. Each polynomial is the weighted minimax
one, found by Remez's exchange on a grid. The weight turns its error into the relative error of the
function that uses it, so the figure written beside it can be set against the ulp budget directly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

mp.prec = 200

OUTPUT = Path(__file__).parent.parent / "src" / "cubelet" / "stdlib" / "coefficients.py"
PRECISION = {"f32": 24, "f64": 53}
WIDTH = {"f32": 32, "f64": 64}
GRID_POINTS = 600

Curve = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """A polynomial that approximates `target`, with the least `weight` times error."""

    name: str
    formula: str
    terms: dict[str, int]
    interval: tuple[mpf, mpf] | dict[str, tuple[mpf, mpf]]
    target: Curve
    weight: Curve


def of_root(curve: Curve) -> Curve:
    """An even function, as a function of the square of its argument."""
    return lambda z: curve(mp.sqrt(z))


def odd_fit(name: str, formula: str, terms: dict[str, int], top: mpf, function: Curve) -> Fit:
    """The fit of P in `function(x) = x + x^3 P(x^2)`, for `|x| <= top`."""
    target = of_root(lambda x: (function(x) - x) / x**3)
    return Fit(name, formula, terms, (0, top**2), target, of_root(lambda x: x**3 / function(x)))


def even_fit(name: str, formula: str, terms: dict[str, int], top: mpf, function: Curve) -> Fit:
    """The fit of P in `function(x) = 1 + x^2 P(x^2)`, for `|x| <= top`."""
    target = of_root(lambda x: (function(x) - 1) / x**2)
    return Fit(name, formula, terms, (0, top**2), target, of_root(lambda x: x**2 / function(x)))


def erfc_factor(q: mpf) -> mpf:
    x = 3 * (1 + q) / (1 - q)
    return mp.erfc(x) * mp.exp(x * x) * (x + 3)


def stirlings_remainder(x: mpf) -> mpf:
    return mp.loggamma(x) - (x - mpf(0.5)) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def both(single: int, double: int) -> dict[str, int]:
    return {"f32": single, "f64": double}


# A reduced argument can pass its ideal range a little, since the quotient is rounded.
SLACK = mpf("1.002")
HALF_LN2 = mp.ln2 / 2 * SLACK
HALF = SLACK / 2
NEAR_ONE = (mp.sqrt(0.5), mp.sqrt(2))
LOG_RATIO = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * SLACK

FITS = (
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r)",
        both(5, 11),
        (-HALF_LN2, HALF_LN2),
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
    ),
    Fit(
        "EXP2",
        "2^r = 1 + r P(r)",
        both(5, 11),
        (-HALF, HALF),
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r + r^2 P(r)",
        both(5, 11),
        (-HALF_LN2, HALF_LN2),
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
    ),
    odd_fit("SINH", "sinh(r) = r + r^3 P(r^2)", both(2, 5), HALF_LN2, mp.sinh),
    even_fit("COSH", "cosh(r) = 1 + r^2 P(r^2)", both(3, 5), HALF_LN2, mp.cosh),
    Fit(
        "LOG1P",
        "log(1 + f) = f + f^2 P(f)",
        {"f32": 8},
        (NEAR_ONE[0] - 1, NEAR_ONE[1] - 1),
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: abs(f**2 / mp.log1p(f)),
    ),
    Fit(
        "LOG_RATIO",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        {"f64": 7},
        (0, LOG_RATIO**2),
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        of_root(lambda s: s**3 / (2 * mp.atanh(s))),
    ),
    Fit(
        "POW_LOG",
        "3 atanh(s) = 3 s + s^3 + s^5 P(s^2)",
        both(3, 7),
        (0, LOG_RATIO**2),
        of_root(lambda s: (3 * mp.atanh(s) - 3 * s - s**3) / s**5),
        of_root(lambda s: s**5 / (3 * mp.atanh(s))),
    ),
    Fit(
        "POW_EXP2",
        "2^r = 1 + r log(2) + r^2 P(r)",
        both(5, 10),
        (-HALF, HALF),
        lambda r: (2**r - 1 - r * mp.ln2) / r**2,
        lambda r: r**2 / 2**r,
    ),
    Fit("RCBRT", "1 / cbrt(m) = P(m)", both(5, 6), NEAR_ONE, lambda m: 1 / mp.cbrt(m), mp.cbrt),
    odd_fit("SIN", "sin(r) = r + r^3 P(r^2)", both(3, 6), mp.pi / 4 * SLACK, mp.sin),
    even_fit("COS", "cos(r) = 1 + r^2 P(r^2)", both(4, 7), mp.pi / 4 * SLACK, mp.cos),
    odd_fit("ASIN", "asin(s) = s + s^3 P(s^2)", both(5, 12), HALF, mp.asin),
    odd_fit("ATAN", "atan(t) = t + t^3 P(t^2)", both(5, 12), HALF, mp.atan),
    Fit(
        "ERF",
        "erf(x) = 1 - exp(-x - x P(x))",
        both(8, 22),
        {"f32": (0, mpf("3.7")), "f64": (0, mpf("5.8"))},
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x^2) P(q) / (x + 3), where q = (x - 3) / (x + 3)",
        both(9, 21),
        {"f32": (-1, mpf("7.1") / mpf("13.1")), "f64": (-1, mpf("24.3") / mpf("30.3"))},
        erfc_factor,
        lambda q: 1 / erfc_factor(q),
    ),
    Fit(
        "GAMMA",
        "gamma(2 + t) = 1 + t P(t)",
        both(8, 18),
        (-HALF, HALF),
        lambda t: (mp.gamma(2 + t) - 1) / t,
        lambda t: abs(t) / mp.gamma(2 + t),
    ),
    Fit(
        "LGAMMA",
        "lgamma(2 + t) = t P(t)",
        both(9, 18),
        (-HALF, HALF),
        lambda t: mp.loggamma(2 + t) / t,
        lambda t: t / mp.loggamma(2 + t),
    ),
    Fit(
        "STIRLING",
        "gamma(x) = sqrt(2 pi / x) (x / e)^x exp(P(1 / x^2) / x)",
        both(2, 6),
        (0, mpf(1) / 64),
        of_root(lambda r: stirlings_remainder(1 / r) / r),
        mp.sqrt,
    ),
)

# The terms that `fastmath` keeps: enough for an error of 3e-6 in f32, and of 4e-14 in f64.
SHORT = {
    "EXP": both(4, 9),
    "EXP2": both(4, 9),
    "EXPM1": both(4, 9),
    "LOG1P": {"f32": 6},
    "LOG_RATIO": {"f64": 5},
    "SIN": both(2, 5),
    "COS": both(3, 6),
    "ASIN": both(3, 10),
    "ATAN": both(3, 9),
    "ERF": both(5, 18),
}

NUMBERS = {
    "LN2": mp.ln2,
    "LOG2_E": 1 / mp.ln2,
    "LOG10_E": 1 / mp.ln10,
    "CBRT2": mp.cbrt(2),
    "SQRT_HALF": mp.sqrt(0.5),
}

# Each is a sum of floats. All but the last have only the given bits, so that their products with
# other short numbers are exact, fused or not.
SPLITS = {
    "LN2_PARTS": ("log(2)", mp.ln2, {"f32": [12], "f64": [26]}),
    "LOG10_2_PARTS": ("log10(2)", mp.log10(2), {"f32": [12], "f64": [26]}),
    "POW_LOG_PARTS": ("2 / (3 log(2))", 2 / (3 * mp.ln2), {"f32": [12], "f64": [26]}),
    "POW_LOG_WORDS": ("2 / (3 log(2))", 2 / (3 * mp.ln2), {"f32": [24], "f64": [53]}),
    "HALF_PI_PARTS": ("pi / 2", mp.pi / 2, {"f32": [12], "f64": [26]}),
    "QUADRANT_PARTS": ("pi / 2", mp.pi / 2, {"f32": [11] * 3, "f64": [30] * 3}),
}


def rounded(number: mpf, bits: int) -> float:
    with mp.workprec(bits):
        return float(+number)


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """Where the error peaks in each run of one sign, less the smaller end runs beyond `count`."""
    peaks = [0]
    for i, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit, dtype: str, terms: int) -> tuple[list[float], float]:
    """The rounded coefficients, constant term first, and their worst weighted error."""
    low, high = fit.interval[dtype] if isinstance(fit.interval, dict) else fit.interval
    # Chebyshev nodes crowd towards the ends as the peaks do, and miss the removable poles at 0.
    nodes = [mp.cospi((i + mpf(0.5)) / GRID_POINTS) for i in range(GRID_POINTS)]
    grid = [(low + high) / mpf(2) - (high - low) / mpf(2) * node for node in nodes]
    samples = [(x, fit.target(x), fit.weight(x)) for x in grid]

    def errors_of(coefficients: list[mpf]) -> list[mpf]:
        return [
            w * (mp.fsum(c * x**k for k, c in enumerate(coefficients)) - y) for x, y, w in samples
        ]

    reference = [(2 * i + 1) * GRID_POINTS // (2 * terms + 2) for i in range(terms + 1)]
    while True:
        chosen = [samples[i] for i in reference]
        rows = [
            [*(x**k for k in range(terms)), (-1) ** i / w] for i, (x, _, w) in enumerate(chosen)
        ]
        *coefficients, _ = mp.lu_solve(rows, [y for _, y, _ in chosen])
        previous, reference = reference, alternating_peaks(errors_of(coefficients), terms + 1)
        if reference == previous:
            floats = [rounded(c, PRECISION[dtype]) for c in coefficients]
            return floats, float(max(abs(error) for error in errors_of(floats)))


def split(number: mpf, widths: list[int]) -> list[float]:
    parts: list[float] = []
    for bits in widths:
        parts.append(rounded(number - mp.fsum(parts), bits))
    return parts


def two_over_pi_words(dtype: str) -> list[int]:
    """A word of zeros, then enough of the fraction for a window at the largest exponent."""
    width = WIDTH[dtype]
    largest_exponent = 2 ** (width - PRECISION[dtype] - 1)
    count = (largest_exponent - PRECISION[dtype] - 1 + width) // width + 4
    with mp.workprec(width * (count + 1)):
        bits = int(mp.ldexp(2 / mp.pi, width * (count - 1)))
    return [bits >> width * i & (1 << width) - 1 for i in reversed(range(count))]


def table(name: str, comment: str, rows: dict[str, list[str]]) -> Iterator[str]:
    yield from ("", f"# {comment}", f"{name} = {{")
    for dtype, items in rows.items():
        yield f"    {dtype}: ("
        yield from (f"        {', '.join(items[i : i + 3])}," for i in range(0, len(items), 3))
        yield "    ),"
    yield "}"


def lines() -> Iterator[str]:
    yield '"""Polynomials and constants, written by `scripts/coefficients.py`. Change that instead.'
    yield ""
    yield "A polynomial starts at its constant term. Its error is relative, in units of `T.eps`."
    yield "The short ones are for `fastmath`."
    yield from ('"""', "", "from cubelet.dtypes import f32, f64", "", "# fmt: off")
    for name, number in NUMBERS.items():
        yield f"{name} = {float(number)!r}"
    for name, (formula, number, widths) in SPLITS.items():
        parts = {t: split(number, [*widths[t], PRECISION[t]]) for t in PRECISION}
        bits = " and ".join(f"{widths[t][0]} bits in {t}" for t in PRECISION)
        comment = f"These add up to {formula}. All but the last have {bits}."
        yield from table(name, comment, {t: [repr(part) for part in parts[t]] for t in parts})
    for fit in FITS:
        results = {t: remez(fit, t, terms) for t, terms in fit.terms.items()}
        errors = ", ".join(f"{e * 2 ** (PRECISION[t] - 1):.2g}" for t, (_, e) in results.items())
        rows = {t: [repr(c) for c in coefficients] for t, (coefficients, _) in results.items()}
        for t, terms in SHORT.get(fit.name, {}).items():
            rows[f'({t}, "short")'] = [repr(c) for c in remez(fit, t, terms)[0]]
        yield from table(fit.name, f"{fit.formula}; error {errors}", rows)
    words = {t: [f"0x{w:0{WIDTH[t] // 4}X}" for w in two_over_pi_words(t)] for t in PRECISION}
    yield from table("TWO_OVER_PI_WORDS", "The bits of 2 / pi, after one word of zeros.", words)


if __name__ == "__main__":
    OUTPUT.write_text("\n".join(lines()) + "\n")
