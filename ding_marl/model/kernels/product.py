"""Matrix products from register tiles, for sizes at which BLAS spends its time getting ready.

A tile is six or more rows of the result by a few vectors, and its sums stay in registers. The tiles of one
panel of columns share that panel of the right factor, which stays in the first-level cache.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numba.core import types

from ding_marl.model.kernels.emitting import PROCESSORS, Code, Matrix, Value, Variable, call_emitted
from ding_marl.model.kernels.jit import intrinsic

TILE_ROWS = 6
_SUMS_IN_FLIGHT = 8  # two multiply-adds start in each cycle, and each takes four
PANEL_FLOATS = 4096
_FEWEST_ROWS_TO_PACK = 32  # with fewer, copying a panel costs more than its even layout saves


class Operands(NamedTuple):
    c: Matrix
    a: Matrix
    b: Matrix
    start: Matrix
    relu: Value
    gate: Matrix
    totals: Matrix


@intrinsic
def product(_: Any, c: Any, a: Any, b: Any, start: Any, relu: Any, gate: Any, totals: Any) -> Any:
    """Set c [m, n] to start + a [m, k] @ b [k, n]. Then `relu` zeroes what is negative, and `gate` [m, n]
    zeroes where it is not positive itself. The sums of the columns of `b` are added to `totals` [1, n].

    `start` is one row, or m rows such as `c`. It, `gate` and `totals` may be None or have no rows. Only `a`
    may be transposed. Nothing checks the shapes.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        call_emitted(context, builder, "product", emit_product, list(zip(signature.args, values)))
        return context.get_dummy_value()

    return types.void(c, a, b, start, relu, gate, totals), generate


@intrinsic
def transpose(_: Any, target: Any, source: Any) -> Any:
    """Set `target` [n, m] to `source` [m, n], turned."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = list(zip(signature.args, values))
        call_emitted(context, builder, "transpose", _emit_transpose, arguments, PROCESSORS["sse"])
        return context.get_dummy_value()

    return types.void(target, source), generate


def _emit_transpose(code: Code, target: Matrix, source: Matrix) -> None:
    """In squares of one vector's side, the last of which overlap those before them."""
    side = code.lanes
    for is_thin in code.either(source.rows.at_most(source.columns) < side):
        step = 1 if is_thin else side
        with code.loop(source.columns, step) as j, code.loop(source.rows, step) as i:
            i, j = i.at_most(source.rows - step), j.at_most(source.columns - step)
            read, written = source.data + (i * source.row_step + j), target.data + (j * target.row_step + i)
            if is_thin:
                code.builder.store(code.builder.load(read.raw), written.raw)
                continue
            rows = [code.load(read + r * source.row_step) for r in range(side)]
            for _ in range(side.bit_length() - 1):
                rows = [half for pair in zip(rows, rows[side // 2 :]) for half in code.interleave(*pair)]
            for r, row in enumerate(rows):
                code.store(written + r * target.row_step, row)


def emit_product(
    code: Code, c: Matrix, a: Matrix, b: Matrix, start: Matrix, relu: Value, gate: Matrix, totals: Matrix
) -> None:
    # Beside the sums, a tile needs a register for each vector of `b` and one for an element of `a`.
    most_vectors = (code.processor.registers - 1) // (TILE_ROWS + 1)
    packed = code.buffer(PANEL_FLOATS)
    for panel in panels(code, Operands(c, a, b, start, relu, gate, totals), most_vectors * code.lanes):
        width = panel.b.columns
        for vectors in range(1, most_vectors + 1):
            with code.when(width > (vectors - 1) * code.lanes), code.when(width < vectors * code.lanes + 1):
                tiles = Tiles(code, vectors, width)
                tiles.multiply(tiles.packed(panel, packed))


def panels(code: Code, whole: Operands, width: int, depth: int | None = None) -> Iterator[Operands]:
    """Emits the body of a `for` over it once, in loops over the panels of `b`."""
    c, a, b, start, relu, gate, totals = whole
    depth = depth or PANEL_FLOATS // width
    with code.loop(b.rows, depth) as k, code.loop(c.columns, width) as j:
        is_last = k + depth >= b.rows
        own_c, start, gate, totals = (x._replace(data=x.data + j) for x in (c, start, gate, totals))
        yield Operands(
            own_c,
            a._replace(data=a.data + k * a.column_step),
            b._replace(
                data=b.data + (k * b.row_step + j),
                rows=(b.rows - k).at_most(depth),
                columns=(c.columns - j).at_most(width),
            ),
            Matrix(*((k > 0).where(*pair) for pair in zip(own_c, start))),
            is_last.where(relu, 0),
            gate._replace(rows=is_last.where(gate.rows, 0)),
            totals,
        )


class Tiles:
    """Those of a panel that is `width` columns wide, of whose `vectors` the last may be partly used."""

    def __init__(self, code: Code, vectors: int, width: Value) -> None:
        self._code, self._offsets = code, range(0, vectors * code.lanes, code.lanes)
        self._is_ragged, self._last_lanes = width < vectors * code.lanes, width - self._offsets[-1]

    def packed(self, panel: Operands, buffer: Value) -> Operands:
        """With `b` as it is, or as a copy with no gaps and whole vectors."""
        code, step, b, totals = self._code, self._offsets.stop, panel.b, panel.totals
        packs = self._is_ragged | (panel.c.rows >= _FEWEST_ROWS_TO_PACK) | (totals.rows > 0)
        with code.when(packs):
            for ragged in code.either(self._is_ragged):
                sums = {offset: code.variable(code.constant(0)) for offset in self._offsets}
                with code.loop(b.rows) as k:
                    for offset, total in sums.items():
                        vector = code.load(b.data + (k * b.row_step + offset), self._lanes_at(offset, ragged))
                        code.store(buffer + (k * step + offset), vector)
                        total.value += vector
                with code.when(totals.rows > 0):
                    for offset, total in sums.items():
                        place, lanes = totals.data + offset, self._lanes_at(offset, ragged)
                        code.store(place, total.value + code.load(place, lanes), lanes)
        b = b._replace(data=packs.where(buffer, b.data), row_step=packs.where(step, b.row_step))
        return panel._replace(b=b)

    def multiply(self, panel: Operands) -> None:
        code, (c, a, b, *_) = self._code, panel
        height = max(TILE_ROWS, _SUMS_IN_FLIGHT // len(self._offsets))
        with code.loop(c.rows, height) as first:
            # A tile that overhangs repeats the last row. It reads all of `start` before it writes.
            rows = [(first + r).at_most(c.rows - 1) for r in range(height)]
            sums = [[code.variable(code.constant(0)) for _ in self._offsets] for _ in rows]
            factors = [a.data + row * a.row_step for row in rows]
            with code.loop(b.rows) as k:
                right = [code.load(b.data + (k * b.row_step + offset)) for offset in self._offsets]
                for factor, own in zip(factors, sums):
                    left = code.broadcast(factor + k * a.column_step)
                    for vector, total in zip(right, own):
                        total.value = left.multiply_add(vector, total.value)
            for ragged in code.either(self._is_ragged):
                self._finish(rows, sums, ragged, panel)

    def _finish(
        self, rows: Sequence[Value], sums: Sequence[Sequence[Variable]], ragged: bool, panel: Operands
    ) -> None:
        code, (c, _, _, start, relu, gate, _) = self._code, panel
        places = [
            (total, row, offset, self._lanes_at(offset, ragged))
            for row, own in zip(rows, sums)
            for offset, total in zip(self._offsets, own)
        ]
        with code.when(start.rows > 0):
            for total, row, offset, lanes in places:
                total.value += code.load(start.data + row * start.row_step + offset, lanes)
        with code.when(relu > 0):
            for total, *_ in places:
                total.value = total.value.at_least(0)
        with code.when(gate.rows > 0):
            for total, row, offset, lanes in places:
                total.value = (code.load(gate.data + row * gate.row_step + offset, lanes) > 0).where(
                    total.value, 0
                )
        for total, row, offset, lanes in places:
            code.store(c.data + row * c.row_step + offset, total.value, lanes)

    def _lanes_at(self, offset: int, ragged: bool) -> Value | None:
        return self._last_lanes if ragged and offset == self._offsets[-1] else None
