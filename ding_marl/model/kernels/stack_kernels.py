"""A stack of dense layers with at most one GRU among them, forwards and backwards, in numba.

The S sequences are cut into blocks, and a block goes through the whole stack while it is in cache.
K networks of one shape run in one call: network k serves the rows k, k + K, ... of the S * K.

`layers` has a row for each dense layer, with the columns below. The GRU's input projection is one of
them. Offsets into a block's workspace count columns, each of which is as long as the block has rows.
A normed layer's gain and offset follow its bias, and its standardised values and their inverse deviation
follow its output.
"""

import numpy as np

from ding_marl.model.kernels.jit import helper, kernel

INPUTS, OUTPUTS, KIND, WEIGHTS, READS, WRITES, NORMED = range(7)
LINEAR, RELU, TANH, GRU, RESIDUAL_GRU = range(5)
NORM_EPSILON = 1e-5
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


def _tanh_polynomials(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """Lambert's continued fraction, tanh x = x / (1 + x^2 / (3 + x^2 / (5 + ...))), as x P(x^2) / Q(x^2)."""
    square, top, bottom = (np.polynomial.Polynomial(c) for c in ([0, 1], [1], [2 * depth - 1]))
    for odd in range(2 * depth - 3, 0, -2):
        top, bottom = bottom, odd * bottom + square * top
    return tuple(tuple(np.float32(c / bottom.coef[0]) for c in side.coef) for side in (top, bottom))


_P, _Q = _tanh_polynomials(14)
_SATURATED = np.float32(8.5)


@helper
def _tanh(x: np.float32) -> np.float32:
    """Within 1e-6 of the real one, and unlike it vectorises."""
    x = _SATURATED if x > _SATURATED else (-_SATURATED if x < -_SATURATED else x)
    s = x * x
    top = _P[0] + s * (_P[1] + s * (_P[2] + s * (_P[3] + s * (_P[4] + s * (_P[5] + s * _P[6])))))
    bottom = _Q[0] + s * (
        _Q[1] + s * (_Q[2] + s * (_Q[3] + s * (_Q[4] + s * (_Q[5] + s * (_Q[6] + s * _Q[7])))))
    )
    return x * top / bottom


@helper
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@helper
def _activate(values: np.ndarray, bias: np.ndarray, kind: int) -> None:
    for i in range(values.shape[0]):
        if kind == RELU:
            for j in range(values.shape[1]):
                value = values[i, j] + bias[0, j]
                values[i, j] = _ZERO if value < _ZERO else value
        elif kind == TANH:
            for j in range(values.shape[1]):
                values[i, j] = _tanh(values[i, j] + bias[0, j])
        else:
            for j in range(values.shape[1]):
                values[i, j] += bias[0, j]


@helper
def _normalize(values: np.ndarray, bias_and_gain: np.ndarray, kept: np.ndarray) -> None:
    m, size = values.shape
    standard, each = _matrix(kept, 0, m, size), np.float32(1 / size)
    for i in range(m):
        mean = variance = _ZERO
        for j in range(size):
            values[i, j] += bias_and_gain[0, j]
            mean += values[i, j]
        mean *= each
        for j in range(size):
            variance += (values[i, j] - mean) * (values[i, j] - mean)
        kept[m * size + i] = inverse = _ONE / np.sqrt(variance * each + np.float32(NORM_EPSILON))
        for j in range(size):
            standard[i, j] = (values[i, j] - mean) * inverse
        for j in range(size):
            values[i, j] = standard[i, j] * bias_and_gain[1, j]


@helper
def _unnormalize(delta: np.ndarray, gain: np.ndarray, kept: np.ndarray, d_affine: np.ndarray) -> None:
    """Take `delta` back through a layer norm, and add to the gradients of its gain and offset."""
    m, size = delta.shape
    standard, each = _matrix(kept, 0, m, size), np.float32(1 / size)
    _add(d_affine[1:], delta)
    for i in range(m):
        mean = along = _ZERO
        for j in range(size):
            d_affine[0, j] += delta[i, j] * standard[i, j]
        for j in range(size):
            mean += delta[i, j] * gain[0, j]
            along += delta[i, j] * gain[0, j] * standard[i, j]
        inverse = kept[m * size + i]
        for j in range(size):
            delta[i, j] = inverse * (delta[i, j] * gain[0, j] - each * (mean + standard[i, j] * along))


@helper
def _exchange(whole: np.ndarray, block: np.ndarray, first: int, stride: int, outwards: bool) -> None:
    """Copy between `whole` [T, S * K, D] and the first D columns of a block of it [T * rows, D or more]."""
    rows = len(block) // len(whole)
    for t in range(len(whole)):
        for i in range(rows):
            ours, theirs = t * rows + i, first + i * stride
            if outwards:
                for j in range(whole.shape[2]):
                    whole[t, theirs, j] = block[ours, j]
            else:
                for j in range(whole.shape[2]):
                    block[ours, j] = whole[t, theirs, j]


@helper
def _add(total: np.ndarray, part: np.ndarray) -> None:
    """`total` has as many rows as `part`, or one row that gets their sum."""
    step = len(total) == len(part)
    for i in range(len(part)):
        row = i * step
        for j in range(part.shape[1]):
            total[row, j] += part[i, j]


@kernel
def transposed(weights: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """`weights` [K, P] with each matrix turned, which is the order that multiplies fastest forwards."""
    turned = weights.copy()
    for k in range(len(weights)):
        for layer in range(len(layers)):
            inputs, outputs, at = layers[layer, INPUTS], layers[layer, OUTPUTS], layers[layer, WEIGHTS]
            for _ in range(1 + (layers[layer, KIND] >= GRU)):
                source = _matrix(weights[k], at, outputs, inputs)
                target = _matrix(turned[k], at, inputs, outputs)
                for i in range(inputs):
                    for j in range(outputs):
                        target[i, j] = source[j, i]
                at, inputs = at + outputs * (inputs + 1), outputs // 3
    return turned


@helper
def _scan(
    work: np.ndarray,
    at: int,
    weight: np.ndarray,
    bias: np.ndarray,
    hidden: np.ndarray,
    flags: np.ndarray,
    states: np.ndarray,
    first: int,
    stride: int,
    rows: int,
) -> None:
    """At `at`, the input's projection [m, 3H] becomes the gates. Three [m, H] follow: the state's share
    of the candidate, the state before each step, and the output.
    """
    length, size = len(flags), len(weight)
    m = length * rows
    gates = work[at : at + 3 * m * size].reshape(m, 3, size)
    share = _matrix(work, at + 3 * m * size, m, size)
    before = _matrix(work, at + 4 * m * size, m, size)
    output = _matrix(work, at + 5 * m * size, m, size)
    state, projected = np.empty((rows, size), np.float32), np.empty((rows, 3 * size), np.float32)
    from_state, biases = projected.reshape(rows, 3, size), bias.reshape(3, size)
    _exchange(hidden, state, first, stride, False)
    for t in range(length):
        for i in range(rows):
            reset, row = flags[t, first + i * stride] & 1, t * rows + i
            for j in range(size):
                before[row, j] = state[i, j] = _ZERO if reset else state[i, j]
        np.dot(state, weight, projected)
        for i in range(rows):
            row = t * rows + i
            for gate in range(2):
                for j in range(size):
                    total = gates[row, gate, j] + from_state[i, gate, j] + biases[gate, j]
                    gates[row, gate, j] = _HALF + _HALF * _tanh(_HALF * total)
            for j in range(size):
                share[row, j] = from_state[i, 2, j] + biases[2, j]
            for j in range(size):
                gates[row, 2, j] = _tanh(gates[row, 2, j] + gates[row, 0, j] * share[row, j])
            for j in range(size):
                output[row, j] = gates[row, 2, j] + gates[row, 1, j] * (state[i, j] - gates[row, 2, j])
            if not flags[t, first + i * stride] & 2:
                for j in range(size):
                    state[i, j] = output[row, j]
        _exchange(states[t : t + 1], state, first, stride, True)


@kernel
def forward(
    blocks: np.ndarray,
    layers: np.ndarray,
    turned: np.ndarray,
    x: np.ndarray,
    hidden: np.ndarray,
    flags: np.ndarray,
    work: np.ndarray,
    y: np.ndarray,
    states: np.ndarray,
) -> None:
    """Fill `y` [T, S * K, O] and `states` [T, S * K, H] from `x` [T, S * K, D] and `hidden` [1, S * K, H].

    `blocks` has (first row, rows) for each block. `flags` [T, S * K] is 1 to reset and 2 to hold.
    `work` has a row for each block, to keep for `backward`, or one row to reuse.
    If the first layer takes n more inputs than D, they are a one-hot of the sequence's number modulo n.
    """
    stride = len(turned)
    for block in range(len(blocks)):
        first, rows = blocks[block, 0], blocks[block, 1]
        m, space, weights = len(x) * rows, work[block % len(work)], turned[first % stride]
        result, ids = _matrix(space, 0, m, layers[0, INPUTS]), layers[0, INPUTS] - x.shape[2]
        _exchange(x, result, first, stride, False)
        for i in range(rows if ids else 0):
            own = (first + i) % ids
            for row in range(i, m, rows):
                for j in range(ids):
                    result[row, x.shape[2] + j] = j == own
        for layer in range(len(layers)):
            inputs, outputs, kind = layers[layer, INPUTS], layers[layer, OUTPUTS], layers[layer, KIND]
            at, writes = layers[layer, WEIGHTS], m * layers[layer, WRITES]
            given, result = result, _matrix(space, writes, m, outputs)
            np.dot(given, _matrix(weights, at, inputs, outputs), result)
            bias_at = at + inputs * outputs
            if layers[layer, NORMED]:
                _normalize(result, _matrix(weights, bias_at, 2, outputs), space[writes + m * outputs :])
                bias_at += 2 * outputs
            _activate(result, _matrix(weights, bias_at, 1, outputs), kind)
            if kind >= GRU:
                at, size = at + outputs * (inputs + 1), outputs // 3
                weight = _matrix(weights, at, size, outputs)
                bias = _matrix(weights, at + size * outputs, 1, outputs)
                _scan(space, writes, weight, bias, hidden, flags, states, first, stride, rows)
                result = _matrix(space, writes + 5 * m * size, m, size)
                if kind == RESIDUAL_GRU:
                    _add(result, given)
        _exchange(y, result, first, stride, True)


@helper
def _unscan(
    work: np.ndarray,
    at: int,
    weight: np.ndarray,
    flags: np.ndarray,
    first: int,
    stride: int,
    d_output: np.ndarray,
    d_input: np.ndarray,
    d_state: np.ndarray,
) -> None:
    """From the gradient of the output [m, H], those of the input's and the state's projections [m, 3H]."""
    m, size = d_output.shape
    rows = m // len(flags)
    gates = work[at : at + 3 * m * size].reshape(m, 3, size)
    share, before = _matrix(work, at + 3 * m * size, m, size), _matrix(work, at + 4 * m * size, m, size)
    by_input, by_state = d_input.reshape(m, 3, size), d_state.reshape(m, 3, size)
    carried = np.empty((rows, size), np.float32)
    through_weight = np.empty((rows, size), np.float32)
    total = np.empty((1, size), np.float32)
    for t in range(len(flags) - 1, -1, -1):
        for i in range(rows):
            row, held = t * rows + i, flags[t, first + i * stride] & 2
            cut = t == len(flags) - 1 or flags[t + 1, first + i * stride] & 1
            for j in range(size):
                later = _ZERO if cut else carried[i, j] + through_weight[i, j]
                total[0, j] = d_output[row, j] + (_ZERO if held else later)
                carried[i, j] = total[0, j] * gates[row, 1, j] + (later if held else _ZERO)
            for j in range(size):
                keep, new = gates[row, 1, j], gates[row, 2, j]
                by_input[row, 2, j] = total[0, j] * (_ONE - keep) * (_ONE - new * new)
            for j in range(size):
                keep = gates[row, 1, j]
                by_input[row, 1, j] = total[0, j] * (before[row, j] - gates[row, 2, j]) * keep * (_ONE - keep)
            for j in range(size):
                by_state[row, 2, j] = by_input[row, 2, j] * gates[row, 0, j]
            for j in range(size):
                by_input[row, 0, j] = by_state[row, 2, j] * share[row, j] * (_ONE - gates[row, 0, j])
            for gate in range(2):
                for j in range(size):
                    by_state[row, gate, j] = by_input[row, gate, j]
        if t:
            np.dot(d_state[t * rows : (t + 1) * rows], weight, through_weight)


@helper
def _accumulate(
    d_weights: np.ndarray, at: int, delta: np.ndarray, given: np.ndarray, spare: np.ndarray
) -> None:
    """Add the gradients of a layer's matrix and bias."""
    outputs, inputs = delta.shape[1], given.shape[1]
    np.dot(delta.T, given, _matrix(spare, 0, outputs, inputs))
    _add(_matrix(d_weights, at, 1, outputs * inputs), _matrix(spare, 0, 1, outputs * inputs))
    _add(_matrix(d_weights, at + outputs * inputs, 1, outputs), delta)


@kernel
def backward(
    blocks: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    flags: np.ndarray,
    work: np.ndarray,
    d_y: np.ndarray,
    scratch: np.ndarray,
    d_weights: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """Add to `d_weights` [K, P], and fill `d_x` unless it is empty. `scratch` has five long enough rows."""
    stride = len(weights)
    for block in range(len(blocks)):
        first, rows = blocks[block, 0], blocks[block, 1]
        m = len(d_y) * rows
        space = work[block]
        own = weights[first % stride]
        d_own = d_weights[first % stride]
        delta = _matrix(scratch[len(layers) % 2], 0, m, d_y.shape[2])
        _exchange(d_y, delta, first, stride, False)
        for layer in range(len(layers) - 1, -1, -1):
            inputs, outputs, kind = layers[layer, INPUTS], layers[layer, OUTPUTS], layers[layer, KIND]
            at, writes, d_result = layers[layer, WEIGHTS], m * layers[layer, WRITES], delta
            result = _matrix(space, writes, m, outputs)
            if kind >= GRU:
                recurrent, size = at + outputs * (inputs + 1), outputs // 3
                delta, d_state = _matrix(scratch[2], 0, m, outputs), _matrix(scratch[3], 0, m, outputs)
                _unscan(
                    space,
                    writes,
                    _matrix(own, recurrent, outputs, size),
                    flags,
                    first,
                    stride,
                    d_result,
                    delta,
                    d_state,
                )
                _accumulate(
                    d_own, recurrent, d_state, _matrix(space, writes + 4 * m * size, m, size), scratch[4]
                )
            elif kind != LINEAR:
                _deactivate(delta.reshape(m * outputs), result.reshape(m * outputs), kind)
            if layers[layer, NORMED]:
                gain_at = at + outputs * (inputs + 1)
                gain, d_affine = _matrix(own, gain_at, 1, outputs), _matrix(d_own, gain_at, 2, outputs)
                _unnormalize(delta, gain, space[writes + m * outputs :], d_affine)
            _accumulate(d_own, at, delta, _matrix(space, m * layers[layer, READS], m, inputs), scratch[4])
            if layer or d_x.size:
                d_given = _matrix(scratch[layer % 2], 0, m, inputs)
                np.dot(delta, _matrix(own, at, outputs, inputs), d_given)
                if kind == RESIDUAL_GRU:
                    _add(d_given, d_result)
                delta = d_given
        if d_x.size:
            _exchange(d_x, delta, first, stride, True)


@helper
def _deactivate(delta: np.ndarray, result: np.ndarray, kind: int) -> None:
    if kind == RELU:
        for j in range(len(delta)):
            delta[j] = delta[j] if result[j] > _ZERO else _ZERO
    else:
        for j in range(len(delta)):
            delta[j] *= _ONE - result[j] * result[j]
