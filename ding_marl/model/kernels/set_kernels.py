"""Attention over sets, forwards and backwards, in numba.

The entities that are present are packed into tokens, a few rows at a time, and such a chunk goes through
every layer while it is in cache. The backward pass computes the forward one again, so nothing is kept.

`sets` has a row for each set, and `layers` one for each linear layer, with the columns below.
"""

import functools

import numpy as np

from ding_marl.model.kernels import jit
from ding_marl.model.kernels.emitting import Value
from ding_marl.model.kernels.product import product, transpose
from ding_marl.model.kernels.rowwise import Vectors, exp, rowwise

START, COUNT, WIDTH, COLUMN, KEPT = range(5)  # KEPT is where its tokens go in the output, or -1
AT, INPUTS, OUTPUTS = range(3)
_CHUNK = 96  # tokens
_ZERO, _ONE, _NORM_EPSILON = np.float32(0), np.float32(1), np.float32(1e-5)
# These allocate nothing. Counting references to their many small views would take a third of the time.
kernel, helper = (functools.partial(each, _nrt=False) for each in (jit.kernel, jit.helper))
called = functools.partial(helper, forceinline=False)  # quicker to compile, and safe with no sums of its own


def workspace(sets: np.ndarray, layers: np.ndarray, heads: int) -> tuple[np.ndarray, ...]:
    """The arrays of one call of `run`, in the order in which it takes them apart."""
    columns, width, blocks = layers[0, INPUTS], layers[0, OUTPUTS], (len(layers) - 2) // 3
    longest = 1 + int(sets[:, COUNT].sum())
    room = _CHUNK + longest
    shapes = [
        (2, room, columns),  # the tokens' features, and their gradients
        (4 + 2 * blocks, room, width),  # the first layer, two gradients, and each block's input and norm
        (blocks + 1, room, 2 * width),  # here and below, the last is for gradients
        (blocks + 1, room, 3 * width),
        (blocks + 1, heads * room, longest),
        (blocks + 1, heads * room + width),
        (width, room),
    ]
    places = np.empty(room, np.int64), np.empty((_CHUNK, len(sets) + 2), np.int64)
    return *places, *(np.empty(shape, np.float32) for shape in shapes)


@rowwise
def _exp_below(x: Value, top: Value) -> Vectors:
    return (exp(x - top),)


@rowwise
def _sum(x: Value, y: Value) -> Vectors:
    return (x + y,)


@called
def _linear(out: np.ndarray, given: np.ndarray, turned: np.ndarray, layer: np.ndarray, relu: bool) -> None:
    at, rows, columns = layer[AT], layer[INPUTS] + 1, layer[OUTPUTS]
    both = turned[at : at + rows * columns].reshape(rows, columns)  # the last row is the bias
    product(out, given, both[:-1], both[-1:], relu, None, None)


@called
def _unlinear(
    d_given: np.ndarray,
    delta: np.ndarray,
    given: np.ndarray,
    weights: np.ndarray,
    d_turned: np.ndarray,
    layer: np.ndarray,
    gated: bool,
    adds: bool,
) -> None:
    """`gated`: `given` came from a ReLU. `adds`: `d_given` already holds the gradient of a bypass."""
    at, rows, columns, m = layer[AT], layer[INPUTS], layer[OUTPUTS], len(d_given)
    both = d_turned[at : at + (rows + 1) * columns].reshape(rows + 1, columns)
    product(both[:-1], given.T, delta, both, False, None, both[-1:])
    matrix = weights[at : at + rows * columns].reshape(columns, rows)
    product(d_given, delta, matrix, d_given[: m * adds], False, given[: m * gated], None)


@helper
def _pack(
    x: np.ndarray, sets: np.ndarray, own: int, tokens: np.ndarray, slots: np.ndarray, edges: np.ndarray
) -> int:
    """Fill a chunk from the first rows of `x`, and give how many. A row's own token comes first, and its
    `edges` say where each of its sets begins among the tokens, and where the last ends.
    """
    m = rows = 0
    while rows < len(x) and m < _CHUNK:
        row, itself = x[rows], m
        for j in range(tokens.shape[1]):
            tokens[m, j] = row[len(row) - own + j] if j < own else _ZERO
        edges[rows, 0], m = m, m + 1
        for s in range(len(sets)):
            edges[rows, s + 1], width, column = m, sets[s, WIDTH], sets[s, COLUMN]
            for slot in range(sets[s, COUNT]):
                at = sets[s, START] + slot * (width + 1)
                if row[at + width] > 0:
                    for j in range(tokens.shape[1]):
                        tokens[m, j] = tokens[itself, j]
                    for j in range(width + 1):
                        tokens[m, column + j] = row[at + j]
                    slots[m], m = slot, m + 1
        edges[rows, len(sets) + 1], rows = m, rows + 1
    return rows


@helper
def _unpack(
    d_x: np.ndarray, sets: np.ndarray, own: int, d_tokens: np.ndarray, slots: np.ndarray, edges: np.ndarray
) -> None:
    for r in range(len(edges)):
        row = d_x[r]
        for j in range(len(row)):
            row[j] = 0
        for m in range(edges[r, 0], edges[r, -1]):
            for j in range(own):
                row[len(row) - own + j] += d_tokens[m, j]
        for s in range(len(sets)):
            for m in range(edges[r, s + 1], edges[r, s + 2]):
                for j in range(sets[s, WIDTH] + 1):
                    row[sets[s, START] + slots[m] * (sets[s, WIDTH] + 1) + j] = d_tokens[
                        m, sets[s, COLUMN] + j
                    ]


@helper
def _attend(
    out: np.ndarray,
    x: np.ndarray,
    qkv: np.ndarray,
    keys: np.ndarray,
    shares: np.ndarray,
    tops: np.ndarray,
    edges: np.ndarray,
    heads: int,
) -> None:
    """`out` is `x` plus what each token reads. `shares` gets each row's and head's [n, n] in turn."""
    width = x.shape[1]
    size, at, longest = width // heads, 0, 0
    scale = np.float32(1 / np.sqrt(size))
    for i in range(len(qkv)):  # so that the keys carry the scale of the scores from here on
        for j in range(width, 2 * width):
            qkv[i, j] *= scale
    transpose(keys, qkv[:, width : 2 * width])
    for r in range(len(edges)):
        a, b = edges[r, 0], edges[r, -1]
        longest = max(longest, b - a)
        for h in range(0, width, size):
            scores = shares[at : at + b - a]
            product(
                scores[:, : b - a], qkv[a:b, h : h + size], keys[h : h + size, a:b], None, False, None, None
            )
            for i in range(b - a):
                top = scores[i, 0]
                for j in range(b - a):
                    top = scores[i, j] if scores[i, j] > top else top
                tops[at + i] = top
            at += b - a
    _exp_below((shares[:at, :longest],), (shares[:at, :longest], tops[:at]))
    at = 0
    for r in range(len(edges)):
        a, b = edges[r, 0], edges[r, -1]
        for h in range(0, width, size):
            own = shares[at : at + b - a]
            for i in range(b - a):
                total = _ZERO
                for j in range(b - a):
                    total += own[i, j]
                total = _ONE / total
                for j in range(b - a):
                    own[i, j] *= total
            values = qkv[a:b, 2 * width + h : 2 * width + h + size]
            product(out[a:b, h : h + size], own, values, x[a:b, h : h + size], False, None, None)
            at += b - a


@helper
def _unattend(
    d_qkv: np.ndarray,
    delta: np.ndarray,
    qkv: np.ndarray,
    values: np.ndarray,
    shares: np.ndarray,
    scratch: np.ndarray,
    edges: np.ndarray,
    heads: int,
) -> None:
    width = delta.shape[1]
    size, at = width // heads, 0
    scale = np.float32(1 / np.sqrt(size))
    transpose(values, qkv[:, 2 * width :])
    for r in range(len(edges)):
        a, b = edges[r, 0], edges[r, -1]
        for h in range(0, width, size):
            q, k, v = slice(h, h + size), slice(width + h, width + h + size), 2 * width + h
            own, d_scores, d_read = shares[at : at + b - a], scratch[: b - a], delta[a:b, q]
            product(d_qkv[a:b, v : v + size], own.T, d_read, None, False, None, None)
            product(d_scores[:, : b - a], d_read, values[q, a:b], None, False, None, None)
            for i in range(b - a):
                mean = _ZERO
                for j in range(b - a):
                    mean += own[i, j] * d_scores[i, j]
                for j in range(b - a):
                    d_scores[i, j] = own[i, j] * (d_scores[i, j] - mean)
            product(d_qkv[a:b, q], d_scores, qkv[a:b, k], None, False, None, None)
            product(d_qkv[a:b, k], d_scores.T, qkv[a:b, q], None, False, None, None)
            at += b - a
    for i in range(len(d_qkv)):
        for j in range(width, 2 * width):
            d_qkv[i, j] *= scale


@helper
def _standardize(out: np.ndarray, x: np.ndarray, inverses: np.ndarray) -> None:
    each = np.float32(1 / x.shape[1])
    for i in range(len(x)):
        mean = variance = _ZERO
        for j in range(x.shape[1]):
            mean += x[i, j]
        mean *= each
        for j in range(x.shape[1]):
            variance += (x[i, j] - mean) * (x[i, j] - mean)
        inverses[i] = inverse = _ONE / np.sqrt(variance * each + _NORM_EPSILON)
        for j in range(x.shape[1]):
            out[i, j] = (x[i, j] - mean) * inverse


@helper
def _unstandardize(total: np.ndarray, delta: np.ndarray, standard: np.ndarray, inverses: np.ndarray) -> None:
    """Add the gradient of the input to `total`."""
    each = np.float32(1 / delta.shape[1])
    for i in range(len(delta)):
        mean = along = _ZERO
        for j in range(delta.shape[1]):
            mean += delta[i, j]
            along += delta[i, j] * standard[i, j]
        inverse = inverses[i]
        for j in range(delta.shape[1]):
            total[i, j] += inverse * (delta[i, j] - each * (mean + standard[i, j] * along))


@helper
def _summarize(y: np.ndarray, x: np.ndarray, sets: np.ndarray, slots: np.ndarray, edges: np.ndarray) -> None:
    width = x.shape[1]
    for r in range(len(edges)):
        row = y[r]
        for j in range(len(row)):
            row[j] = 0
        for j in range(width):
            row[j] = x[edges[r, 0], j]
        for s in range(len(sets)):
            a, b = edges[r, s + 1], edges[r, s + 2]
            mean, top, each = row[(2 * s + 1) * width :], row[(2 * s + 2) * width :], np.float32(1 / (b - a))
            for m in range(a, b):
                token = x[m]
                for j in range(width):
                    mean[j] += each * token[j]
                for j in range(width):
                    top[j] = token[j] if (m == a) | (token[j] > top[j]) else top[j]
                kept = row[sets[s, KEPT] + slots[m] * width :]
                for j in range(width if sets[s, KEPT] >= 0 else 0):
                    kept[j] = token[j]


@helper
def _unsummarize(
    delta: np.ndarray,
    d_y: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    sets: np.ndarray,
    slots: np.ndarray,
    edges: np.ndarray,
    unspent: np.ndarray,
) -> None:
    """A maximum's gradient goes to the first token that has it."""
    width = x.shape[1]
    for r in range(len(edges)):
        row = d_y[r]
        for j in range(width):
            delta[edges[r, 0], j] = row[j]
        for s in range(len(sets)):
            a, b = edges[r, s + 1], edges[r, s + 2]
            d_mean, top, each = (
                row[(2 * s + 1) * width :],
                y[r, (2 * s + 2) * width :],
                np.float32(1 / (b - a)),
            )
            for j in range(width):
                unspent[j] = d_mean[width + j]
            for m in range(a, b):
                token, own = x[m], delta[m]
                for j in range(width):
                    spent = unspent[j] if token[j] == top[j] else _ZERO
                    own[j] = each * d_mean[j] + spent
                    unspent[j] -= spent
                d_kept = row[sets[s, KEPT] + slots[m] * width :]
                for j in range(width if sets[s, KEPT] >= 0 else 0):
                    own[j] += d_kept[j]


@kernel
def run(
    sets: np.ndarray,
    layers: np.ndarray,
    heads: int,
    turned: np.ndarray,
    work: tuple[np.ndarray, ...],
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    d_y: np.ndarray,
    d_turned: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """Fill `y` from `x` [R, D]. Unless `d_y` is empty, add to `d_turned`, and fill `d_x` if that is not."""
    slots, all_edges, inputs, narrow, hidden, qkv, shares, vectors, across = work
    own, blocks, first = sets[0, COLUMN], (len(layers) - 2) // 3, 0
    while first < len(x):
        last = first + _pack(x[first:], sets, own, inputs[0], slots, all_edges)
        edges = all_edges[: last - first]
        m = edges[-1, -1]
        embedded, delta, spare = narrow[0, :m], narrow[1, :m], narrow[2, :m]
        _linear(embedded, inputs[0, :m], turned, layers[0], True)
        _linear(narrow[3, :m], embedded, turned, layers[1], False)
        for k in range(blocks):
            given, standard, result = narrow[3 + 2 * k, :m], narrow[4 + 2 * k, :m], narrow[5 + 2 * k, :m]
            _linear(qkv[k, :m], given, turned, layers[2 + 3 * k], False)
            _attend(result, given, qkv[k, :m], across[:, :m], shares[k], vectors[-1], edges, heads)
            _standardize(standard, result, vectors[k])
            _linear(hidden[k, :m], standard, turned, layers[3 + 3 * k], True)
            _linear(spare, hidden[k, :m], turned, layers[4 + 3 * k], False)
            _sum((result,), (result, spare))
        _summarize(y[first:], narrow[-1], sets, slots, edges)
        if len(d_y):
            _unsummarize(narrow[1], d_y[first:], y[first:], narrow[-1], sets, slots, edges, vectors[-1])
            d_hidden, d_qkv = hidden[-1, :m], qkv[-1, :m]
            for k in range(blocks - 1, -1, -1):
                given, standard = narrow[3 + 2 * k, :m], narrow[4 + 2 * k, :m]
                _unlinear(d_hidden, delta, hidden[k, :m], weights, d_turned, layers[4 + 3 * k], True, False)
                _unlinear(spare, d_hidden, standard, weights, d_turned, layers[3 + 3 * k], False, False)
                _unstandardize(delta, spare, standard, vectors[k])
                _unattend(d_qkv, delta, qkv[k, :m], across[:, :m], shares[k], shares[-1], edges, heads)
                _unlinear(delta, d_qkv, given, weights, d_turned, layers[2 + 3 * k], False, True)
            _unlinear(spare, delta, embedded, weights, d_turned, layers[1], True, False)
            d_tokens = inputs[1, : m * (len(d_x) > 0)]
            _unlinear(d_tokens, spare, inputs[0, :m], weights, d_turned, layers[0], False, False)
            if len(d_x):
                _unpack(d_x[first:], sets, own, d_tokens, slots, edges)
        first = last
