"""A stack of dense layers with at most one GRU among them, forwards and backwards, in numba.

The S sequences are cut into blocks, and their T steps into spans. A span of a block goes through the whole
stack while it is in cache.
K networks of one shape run in one call: network k serves the rows k, k + K, ... of the S * K.

`layers` has a row for each dense layer, with the columns below. The GRU's input projection is one of
them. Offsets into a span's workspace count columns, each of which is `padded` to whole cache lines.
A normed layer's gain and offset follow its bias, and its standardised values and their inverse deviation
follow its output.
"""

import numpy as np

from ding_marl.model.kernels.addresses import floats_at
from ding_marl.model.kernels.emitting import Value
from ding_marl.model.kernels.jit import helper, kernel
from ding_marl.model.kernels.product import product, transpose
from ding_marl.model.kernels.rowwise import Vectors, rowwise, sigmoid, tanh
from ding_marl.model.kernels.sparse_product import SPARSE_WIDTH, WIDE, sparse_product

INPUTS, OUTPUTS, KIND, WEIGHTS, READS, WRITES, NORMED, AFTER_RELU = range(8)
LINEAR, RELU, TANH, GRU, RESIDUAL_GRU = range(5)
RESET, HOLD = 1, 2  # bits of `flags`
NORM_EPSILON = 1e-5
LINE = 16  # floats in a cache line
_FEW_OUTPUTS = 6  # so few leave most of a tile's lanes idle
_ZERO, _ONE = np.float32(0), np.float32(1)


@rowwise
def _copy(x: Value) -> Vectors:
    return (x,)


@rowwise
def _add(x: Value, y: Value) -> Vectors:
    return (x + y,)


@rowwise
def _tanh(x: Value) -> Vectors:
    return (tanh(x),)


@rowwise
def _untanh(delta: Value, result: Value) -> Vectors:
    return (delta * (1 - result * result),)


@rowwise
def _unrelu(delta: Value, result: Value) -> Vectors:
    return ((result > 0).where(delta, 0),)


@rowwise
def _cleared(state: Value, reset: Value) -> Vectors:
    return ((reset > 0).where(0, state),)


@rowwise
def _gates(from_input: Value, from_state: Value) -> Vectors:
    return (sigmoid(from_input + from_state),)


@rowwise
def _candidate(from_input: Value, from_state: Value, forget: Value) -> Vectors:
    return tanh(forget.multiply_add(from_state, from_input)), from_state


@rowwise
def _advance(new: Value, keep: Value, before: Value, hold: Value) -> Vectors:
    """The output, and the state after the step."""
    output = keep.multiply_add(before - new, new)
    return output, (hold > 0).where(before, output)


@rowwise
def _unadvance(
    d_output: Value,
    d_after: Value,
    forget: Value,
    keep: Value,
    new: Value,
    share: Value,
    before: Value,
    hold: Value,
    cut: Value,
) -> Vectors:
    """Gradients: of the input's three projections, of the state's three, and of `before` past those."""
    d_after = (cut > 0).where(0, d_after)
    total = d_output + (hold > 0).where(0, d_after)
    let_in = total * (1 - keep)
    d_new = let_in * (1 - new * new)
    d_keep, d_share = let_in * keep * (before - new), d_new * forget
    d_forget = d_share * share * (1 - forget)
    return d_forget, d_keep, d_new, d_forget, d_keep, d_share, total * keep + (hold > 0).where(d_after, 0)


def padded(rows: int) -> int:
    return -(-rows // LINE) * LINE


_padded = helper(padded)


@helper
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@helper
def _aligned(flat: np.ndarray) -> np.ndarray:
    """From its first whole cache line on."""
    return flat[(-np.int64(flat.ctypes.data) // 4) % LINE :]


@helper
def _flag(flags: np.ndarray, t: int, first: int, stride: int, bit: int, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = flags[t, first + i * stride] & bit


@helper
def _is_zero(values: np.ndarray) -> bool:
    for i in range(len(values)):
        is_zero = True
        for j in range(values.shape[1]):
            is_zero &= values[i, j] == 0
        if not is_zero:
            return False
    return True


@helper
def _dot_rows(result: np.ndarray, given: np.ndarray, weight: np.ndarray) -> None:
    """A layer with one output, such as a value. `weight` ends with its bias."""
    m, inputs = given.shape
    for i in range(m):
        total = _ZERO
        for j in range(inputs):
            total += given[i, j] * weight[j]
        result[i, 0] = total + weight[inputs]


@helper
def _normalize(values: np.ndarray, affine: np.ndarray, kept: np.ndarray, relu: bool) -> None:
    m, size = values.shape
    standard, each, floor = (
        _matrix(kept, 0, m, size),
        np.float32(1 / size),
        np.float32(0 if relu else -np.inf),
    )
    for i in range(m):
        mean = variance = _ZERO
        for j in range(size):
            mean += values[i, j]
        mean *= each
        for j in range(size):
            variance += (values[i, j] - mean) * (values[i, j] - mean)
        kept[m * size + i] = inverse = _ONE / np.sqrt(variance * each + np.float32(NORM_EPSILON))
        for j in range(size):
            standard[i, j] = (values[i, j] - mean) * inverse
        for j in range(size):
            value = standard[i, j] * affine[0, j] + affine[1, j]
            values[i, j] = floor if value < floor else value


@helper
def _unnormalize(
    delta: np.ndarray, gain: np.ndarray, kept: np.ndarray, held: int, d_affine: np.ndarray
) -> None:
    """Take `delta` back through a layer norm, and add to the gradients of its gain and offset.

    It is for the first of the `held` rows in `kept`.
    """
    m, size = delta.shape
    standard, each = _matrix(kept, 0, m, size), np.float32(1 / size)
    for i in range(m):
        mean = along = _ZERO
        for j in range(size):
            d_affine[0, j] += delta[i, j] * standard[i, j]
        for j in range(size):
            d_affine[1, j] += delta[i, j]
        for j in range(size):
            mean += delta[i, j] * gain[0, j]
            along += delta[i, j] * gain[0, j] * standard[i, j]
        inverse = kept[held * size + i]
        for j in range(size):
            delta[i, j] = inverse * (delta[i, j] * gain[0, j] - each * (mean + standard[i, j] * along))


@kernel
def pack(table: np.ndarray, packed: np.ndarray, turned: np.ndarray) -> None:
    """Copy the weights into `packed` [K * P], unless it is empty, and into `turned` with each matrix
    transposed, since a product's right factor is read by rows.
    """
    at = 0
    for row in range(len(table)):
        rows, columns, weight = table[row, 1], table[row, 2], floats_at(table, row)
        transpose(_matrix(turned, at, columns, rows), _matrix(weight, 0, rows, columns))
        if len(packed):
            _copy((_matrix(packed, at, 1, len(weight)),), (_matrix(weight, 0, 1, len(weight)),))
        at += len(weight)


@helper
def _scan(
    kept: np.ndarray,
    weight: np.ndarray,
    hidden: np.ndarray,
    flags: np.ndarray,
    states: np.ndarray,
    first: int,
    stride: int,
    rows: int,
) -> None:
    """`kept` begins with the input's projection [m, 3H], which becomes the gates. Three [m, H] follow: the
    state's share of the candidate, the state before each step, and the output. `weight` ends with its bias.
    """
    length, size = len(flags), len(weight) - 1
    m, own = length * rows, slice(first, first + rows * stride, stride)
    each = _padded(m) * size
    all_gates, shares = _matrix(kept, 0, m, 3 * size), _matrix(kept, 3 * each, m, size)
    befores, outputs = _matrix(kept, 4 * each, m, size), _matrix(kept, 5 * each, m, size)
    projected, flag = np.empty((rows, 3 * size), np.float32), np.empty(rows, np.float32)
    state = hidden[own]
    for t in range(length):
        now = slice(t * rows, (t + 1) * rows)
        gates, before = all_gates[now], befores[now]
        both, new = gates[:, : 2 * size], gates[:, 2 * size :]
        _flag(flags, t, first, stride, RESET, flag)
        _cleared((before,), (state, flag))
        if t == 0 and _is_zero(before):  # as when episodes begin
            _copy((projected,), (weight[size:],))
        else:
            product(projected, before, weight[:size], weight[size:], False, None, None)
        _gates((both,), (both, projected))
        _candidate((new, shares[now]), (new, projected[:, 2 * size :], gates))
        _flag(flags, t, first, stride, HOLD, flag)
        state = states[t, own]
        _advance((outputs[now], state), (new, gates[:, size:], before, flag))


@kernel
def forward(
    blocks: np.ndarray,
    span: int,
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

    `blocks` has (first row, rows) for each block, and `flags` is [T, S * K].
    `work` has a row for each span of each block, to keep for `backward`, or one row to reuse.
    If the first layer takes n more inputs than D, they are a one-hot of the sequence's number modulo n.
    """
    stride, features, spans = len(turned), x.shape[2], -(-len(x) // span)
    for piece in range(len(blocks) * spans):
        first, rows, begin = blocks[piece // spans, 0], blocks[piece // spans, 1], piece % spans * span
        length = min(span, len(x) - begin)
        m, own = length * rows, slice(first, first + rows * stride, stride)
        space, column, weights = _aligned(work[piece % len(work)]), _padded(m), turned[first % stride]
        result, ids = _matrix(space, 0, m, layers[0, INPUTS]), layers[0, INPUTS] - features
        if ids:
            space[: result.size] = 0
            for i in range(rows):
                place = features + (first + i) % ids
                for row in range(i, m, rows):
                    result[row, place] = 1
        for t in range(length):
            _copy((result[t * rows : (t + 1) * rows, :features],), (x[begin + t, own],))
        for layer in range(len(layers)):
            inputs, outputs, kind = layers[layer, INPUTS], layers[layer, OUTPUTS], layers[layer, KIND]
            at, writes, normed = layers[layer, WEIGHTS], column * layers[layer, WRITES], layers[layer, NORMED]
            given, result = result, _matrix(space, writes, m, outputs)
            weight = _matrix(weights, at, inputs + 1, outputs)
            matrix, bias, relu = weight[:inputs], weight[inputs:], kind == RELU and not normed
            if outputs == 1 and not relu:
                _dot_rows(result, given, weights[at:])
            elif layers[layer, AFTER_RELU] and (outputs % SPARSE_WIDTH == 0 or outputs % WIDE == 0):
                sparse_product(result, given, matrix, bias, relu, None, None)
            else:
                product(result, given, matrix, bias, relu, None, None)
            at += weight.size
            if normed:
                affine = _matrix(weights, at, 2, outputs)
                _normalize(result, affine, space[writes + column * outputs :], kind == RELU)
            if kind == TANH:
                _tanh((result,), (result,))
            elif kind >= GRU:
                size = outputs // 3
                weight = _matrix(weights, at, size + 1, outputs)
                before, now = states[begin - 1] if begin else hidden[0], slice(begin, begin + length)
                _scan(space[writes:], weight, before, flags[now], states[now], first, stride, rows)
                result = _matrix(space, writes + 5 * column * size, m, size)
                if kind == RESIDUAL_GRU:
                    _add((result,), (result, given))
        for t in range(length):
            _copy((y[begin + t, own],), (result[t * rows : (t + 1) * rows],))


@helper
def _unscan(
    kept: np.ndarray,
    column: int,
    weight: np.ndarray,
    flags: np.ndarray,
    first: int,
    stride: int,
    d_output: np.ndarray,
    d_input: np.ndarray,
    d_state: np.ndarray,
    carried: np.ndarray,
    cut: np.ndarray,
    is_first: bool,
) -> None:
    """From the gradient of the output [m, H], those of the input's and the state's projections [m, 3H].

    `carried` [rows, H] is the gradient of the state, from later spans and then to earlier ones. It counts
    only where `cut` [rows] is 0. Nothing comes before the span that `is_first`.
    """
    m, size = d_output.shape
    rows, each = m // len(flags), column * size
    all_gates, shares = _matrix(kept, 0, m, 3 * size), _matrix(kept, 3 * each, m, size)
    befores, hold = _matrix(kept, 4 * each, m, size), np.empty(rows, np.float32)
    for t in range(len(flags) - 1, -1, -1):
        now = slice(t * rows, (t + 1) * rows)
        gates, by_input, by_state = all_gates[now], d_input[now], d_state[now]
        _flag(flags, t, first, stride, HOLD, hold)
        of_input = by_input[:, :size], by_input[:, size:], by_input[:, 2 * size :]
        of_state = by_state, by_state[:, size:], by_state[:, 2 * size :], carried
        given = (
            d_output[now],
            carried,
            gates,
            gates[:, size:],
            gates[:, 2 * size :],
            shares[now],
            befores[now],
        )
        _unadvance(of_input + of_state, given + (hold, cut))  # noqa: RUF005  numba cannot unpack here
        if t or not is_first:
            product(carried, by_state, weight, carried, False, None, None)
        _flag(flags, t, first, stride, RESET, cut)


@helper
def _accumulate(
    d_turned: np.ndarray, at: int, delta: np.ndarray, given: np.ndarray, after_relu: bool
) -> None:
    """Add the gradients of a layer's matrix, turned, and of its bias."""
    inputs, outputs = given.shape[1], delta.shape[1]
    both = _matrix(d_turned, at, inputs + 1, outputs)
    if outputs <= _FEW_OUTPUTS and inputs % SPARSE_WIDTH == 0:  # the vectors then lie along the inputs
        upright = np.empty((outputs, inputs), np.float32)
        sparse_product(upright, delta.T, given, None, False, None, None)
        for j in range(outputs):
            for i in range(inputs):
                both[i, j] += upright[j, i]
        product(both[:0], given.T, delta, None, False, None, both[inputs:])  # the bias alone
    elif after_relu and outputs % SPARSE_WIDTH == 0:
        sparse_product(both[:inputs], given.T, delta, both, False, None, both[inputs:])
    else:
        product(both[:inputs], given.T, delta, both, False, None, both[inputs:])


@kernel
def unpack(sides: np.ndarray, parts: np.ndarray, total: np.ndarray) -> None:
    """Set `total` [K * P] to the sum of `parts` [parts, K * P], with each matrix turned back."""
    for part in range(1, len(parts)):
        _add((parts[:1],), (parts[:1], parts[part : part + 1]))
    at = 0
    for row in range(len(sides)):
        rows, columns = sides[row, 0], sides[row, 1]
        transpose(_matrix(total, at, rows, columns), _matrix(parts[0], at, columns, rows))
        at += rows * columns


@kernel
def backward(
    blocks: np.ndarray,
    span: int,
    layers: np.ndarray,
    weights: np.ndarray,
    flags: np.ndarray,
    work: np.ndarray,
    d_y: np.ndarray,
    scratch: np.ndarray,
    d_turned: np.ndarray,
    d_x: np.ndarray,
    of_weights: bool,
) -> None:
    """Add to `d_turned` [K, P] if `of_weights`, and fill `d_x` unless it is empty.

    `scratch` has six rows, each of which can hold any layer's result.
    """
    stride, spans = len(weights), -(-len(d_y) // span)
    end = 0  # of the block's steps that have a gradient; the last of a replayed episode has none
    for piece in range(len(blocks) * spans - 1, -1, -1):
        first, rows, begin = blocks[piece // spans, 0], blocks[piece // spans, 1], piece % spans * span
        own = slice(first, first + rows * stride, stride)
        if piece % spans == spans - 1:
            end = len(d_y)
            while end > 1 and not d_x.size and _is_zero(d_y[end - 1, own]):
                end -= 1
        length, held = min(span, end - begin), min(span, len(d_y) - begin) * rows
        if length <= 0:
            continue
        m, space, column, cut = length * rows, _aligned(work[piece]), _padded(held), scratch[5, :rows]
        if begin + length == end:
            cut[:] = 1  # nothing follows the last step
        own_weights, d_own = weights[first % stride], d_turned[first % stride]
        delta = _matrix(_aligned(scratch[len(layers) % 2]), 0, m, d_y.shape[2])
        for t in range(length):
            _copy((delta[t * rows : (t + 1) * rows],), (d_y[begin + t, own],))
        for layer in range(len(layers) - 1, -1, -1):
            inputs, outputs, kind = layers[layer, INPUTS], layers[layer, OUTPUTS], layers[layer, KIND]
            at, writes, d_result = layers[layer, WEIGHTS], column * layers[layer, WRITES], delta
            result, after = _matrix(space, writes, m, outputs), at + outputs * (inputs + 1)
            if kind >= GRU:
                size = outputs // 3
                delta = _matrix(_aligned(scratch[2]), 0, m, outputs)
                d_state = _matrix(_aligned(scratch[3]), 0, m, outputs)
                weight = _matrix(own_weights, after, outputs, size)
                now, carried = flags[begin : begin + length], _matrix(_aligned(scratch[4]), 0, rows, size)
                kept, is_first = space[writes:], begin == 0
                _unscan(
                    kept, column, weight, now, first, stride, d_result, delta, d_state, carried, cut, is_first
                )
                if of_weights:
                    befores = _matrix(space, writes + 4 * column * size, m, size)
                    _accumulate(d_own, after, d_state, befores, np.bool_(False))
            elif kind == TANH:
                _untanh((delta,), (delta, result))
            elif kind == RELU and layer == len(layers) - 1:  # any other was gated by the product below
                _unrelu((delta,), (delta, result))
            if layers[layer, NORMED]:
                gain, d_affine = _matrix(own_weights, after, 1, outputs), _matrix(d_own, after, 2, outputs)
                _unnormalize(delta, gain, space[writes + column * outputs :], held, d_affine)
            given = _matrix(space, column * layers[layer, READS], m, inputs)
            if of_weights:
                _accumulate(d_own, at, delta, given, layers[layer, AFTER_RELU] > 0)
            if layer or d_x.size:
                d_given = _matrix(_aligned(scratch[layer % 2]), 0, m, inputs)
                bypass = d_result[: m * (kind == RESIDUAL_GRU)]
                gate = given[: m * (layer > 0 and layers[layer - 1, KIND] == RELU)]
                weight = _matrix(own_weights, at, outputs, inputs)
                if kind == RELU and not layers[layer, NORMED] and inputs % SPARSE_WIDTH == 0:
                    sparse_product(d_given, delta, weight, bypass, False, gate, None)
                else:
                    product(d_given, delta, weight, bypass, False, gate, None)
                delta = d_given
        for t in range(length if d_x.size else 0):
            _copy((d_x[begin + t, own],), (delta[t * rows : (t + 1) * rows],))
