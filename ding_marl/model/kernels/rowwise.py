"""Element-by-element equations as one vector loop, for use in kernels, and the functions that they need."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types

from ding_marl.model.kernels.emitting import Code, Matrix, Value, call_emitted
from ding_marl.model.kernels.jit import intrinsic

_ROUNDER = 1.5 * 2**23  # a float32 this large has no fraction, so adding it rounds to an integer
_POWER_SERIES = [math.log(2) ** k / math.factorial(k) for k in range(7)]  # of 2^x
_SATURATED = 8.5  # tanh is then 1 within float32's precision
Vectors = tuple[Value, ...]


def rowwise(equations: Callable[..., Vectors]) -> Any:
    """`equations` maps vectors to a tuple of vectors. Kernels call the result as `f(outputs, inputs)`.

    Both are tuples of matrices [m, n], with rows that have no gaps. An input may also be a row [1, n] or a
    column [m], which repeats; and it may be one of the outputs. Nothing checks the shapes.
    """

    @intrinsic
    def apply(_: Any, outputs: Any, inputs: Any) -> Any:
        kinds = [*outputs, *inputs]

        def emit(code: Code, *matrices: Matrix) -> None:
            _emit_loops(code, equations, matrices, len(outputs), [kind.ndim == 1 for kind in inputs])

        def generate(context: Any, builder: Any, signature: Any, tuples: Any) -> Any:
            values = [value for each in tuples for value in cgutils.unpack_tuple(builder, each)]
            name = f"{equations.__name__}.{''.join(str(kind.ndim) for kind in kinds)}"
            call_emitted(context, builder, name, emit, list(zip(kinds, values)))
            return context.get_dummy_value()

        return types.void(outputs, inputs), generate

    return apply


def _emit_loops(
    code: Code,
    equations: Callable[..., Vectors],
    matrices: Sequence[Matrix],
    count: int,
    are_columns: Sequence[bool],
) -> None:
    """The first `count` of `matrices` are the outputs."""
    width = matrices[0].columns
    rest = width & code.lanes - 1
    with code.loop(matrices[0].rows) as i:
        rows = [matrix.data + i * matrix.row_step for matrix in matrices]
        repeated = [code.broadcast(row) if column else None for row, column in zip(rows[count:], are_columns)]

        def step(j: Value, lanes: Value | None) -> None:
            given = [same or code.load(row + j, lanes) for row, same in zip(rows[count:], repeated)]
            for row, result in zip(rows[:count], equations(*given), strict=True):
                code.store(row + j, result, lanes)

        with code.loop(width - rest, code.lanes) as j:
            step(j, None)
        with code.when(rest > 0):
            step(width - rest, rest)


def exp(x: Value, factor: float = 1.0) -> Value:
    """Of `factor * x`. It stays between 2^-100 and 2^100, so that nothing overflows or is denormal."""
    power = (x * (factor / math.log(2))).at_most(100).at_least(-100)
    rounded = power + _ROUNDER
    return _polynomial(power - (rounded - _ROUNDER), _POWER_SERIES) * rounded.as_exponent()


def log(x: Value) -> Value:
    """For x of at least 1. With x = 2^n m and s = (m - 1) / (m + 1), log m is 2 (s + s^3 / 3 + ...)."""
    power = (x * math.sqrt(2)).exponent()
    mantissa = x / (power + _ROUNDER).as_exponent()
    s = (mantissa - 1) / (mantissa + 1)
    return power.multiply_add(math.log(2), s * _polynomial(s * s, [2 / odd for odd in (1, 3, 5, 7, 9)]))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(x, -1))


def tanh(x: Value) -> Value:
    """Within 1e-6 of the real one."""
    x = x.at_most(_SATURATED).at_least(-_SATURATED)
    square = x * x
    return x * _polynomial(square, _TANH[0]) / _polynomial(square, _TANH[1])


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _tanh_polynomials(depth: int) -> list[list[float]]:
    """Lambert's continued fraction, tanh x = x / (1 + x^2 / (3 + x^2 / (5 + ...))), as x P(x^2) / Q(x^2)."""
    square, top, bottom = (np.polynomial.Polynomial(c) for c in ([0, 1], [1], [2 * depth - 1]))
    for odd in range(2 * depth - 3, 0, -2):
        top, bottom = bottom, odd * bottom + square * top
    return [(side.coef / bottom.coef[0]).tolist() for side in (top, bottom)]


_TANH = _tanh_polynomials(14)
