"""Base-2 exponential and logarithm on vectors, accurate to about a unit in the last place."""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from fastgmm.kernels.vector import emit_fma, emit_maximum

LN2 = math.log(2)
LOG2E = 1 / LN2


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {32: _Format(23, 127, 6, 5), 64: _Format(52, 1023, 12, 11)}


def _horner(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = x.type(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = emit_fma(builder, result, x, x.type(coefficient))
    return result


def _exp2_series(terms: int) -> list[float]:
    """Of 2 ** x for |x| <= 1/2. Cutting it off among Chebyshev's polynomials saves a term over Taylor's.

    The constant stays 1, so that 2 ** 0 is exact.
    """
    taylor = Polynomial([LN2**n / math.factorial(n) for n in range(1, 2 * terms)])
    short = taylor.convert(domain=[-0.5, 0.5], kind=Chebyshev).truncate(terms - 1)
    return [1.0, *map(float, short.convert(kind=Polynomial).coef)]


@intrinsic
def exp2(_: Any, x: Any, cutoff: Any) -> Any:
    """2 ** x for x that does not overflow, and exactly 0 where x is NaN or not above `cutoff`.

    The cutoff, a vector, must be within the exponent range of normal numbers.
    """
    form = _FORMATS[x.dtype.bitwidth]

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        power, floor = values
        real = power.type
        bits = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.lanes)
        # Adding this leaves the nearest integer, as a biased exponent, in the low bits of the mantissa.
        rounder = real(1.5 * 2.0**form.mantissa_bits + form.bias)
        bounded = emit_maximum(builder, power, floor)
        rounded = builder.fadd(bounded, rounder)
        fraction = builder.fsub(bounded, builder.fsub(rounded, rounder))
        whole = builder.bitcast(builder.shl(builder.bitcast(rounded, bits), bits(form.mantissa_bits)), real)
        # This is chosen beside the series, not after it, since the length of that chain sets the pace.
        scale = builder.select(builder.fcmp_ordered(">", power, floor), whole, real(0.0))
        return builder.fmul(_horner(builder, fraction, _exp2_series(form.exp_terms)), scale)

    return x(x, cutoff), generate


@intrinsic
def log2(_: Any, x: Any) -> Any:
    """The base-2 logarithm of positive, normal numbers."""
    form = _FORMATS[x.dtype.bitwidth]

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        real = values[0].type
        bits = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.lanes)
        shift = bits(form.mantissa_bits)
        # Split into 2 ** exponent times a mantissa between sqrt(1/2) and sqrt(2).
        root_half = int((form.bias - 2 + math.sqrt(2)) * 2**form.mantissa_bits)
        pattern = builder.bitcast(values[0], bits)
        exponent = builder.ashr(builder.sub(pattern, bits(root_half)), shift)
        mantissa = builder.bitcast(builder.sub(pattern, builder.shl(exponent, shift)), real)
        ratio = builder.fdiv(builder.fsub(mantissa, real(1.0)), builder.fadd(mantissa, real(1.0)))
        atanh = [2 * LOG2E / (2 * n + 1) for n in range(form.log_terms)]
        series = _horner(builder, builder.fmul(ratio, ratio), atanh)
        return emit_fma(builder, ratio, series, builder.sitofp(exponent, real))

    return x(x), generate
