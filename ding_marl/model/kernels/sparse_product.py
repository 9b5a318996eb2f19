"""Products whose left factor came through a ReLU, so that about half of it is zeros, which are passed over.

A tile is one row of the result. A word has a bit for each element of that row of the factor that is not zero,
and for each bit a row of the panel is added. That takes a load for each multiplication, which a processor
sustains from its first-level cache.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ding_marl.model.kernels.emitting import INDEX, Code, Matrix, Value, call_emitted
from ding_marl.model.kernels.jit import intrinsic
from ding_marl.model.kernels.product import Operands, Tiles, panels

SPARSE_WIDTH = 64
WIDE = 96  # half of a usual GRU's gates; a wider tile has more sums in flight, and ends fewer loops
_WORD, _HALF_WORD = 64, 32  # bits


@intrinsic
def sparse_product(_: Any, c: Any, a: Any, b: Any, start: Any, relu: Any, gate: Any, totals: Any) -> Any:
    """As `product`, for a `c` whose columns are a multiple of `SPARSE_WIDTH` or of `WIDE`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = list(zip(signature.args, values))
        call_emitted(context, builder, "sparse_product", emit_sparse_product, arguments)
        return context.get_dummy_value()

    return types.void(c, a, b, start, relu, gate, totals), generate


def emit_sparse_product(code: Code, *operands: Any) -> None:
    whole, packed = Operands(*operands), code.buffer(WIDE * _WORD)
    for is_narrow in code.either(whole.c.columns % WIDE > 0):
        width = SPARSE_WIDTH if is_narrow else WIDE
        if width // code.lanes >= code.processor.registers:
            width //= 2
        for panel in panels(code, whole, width, _WORD):
            tiles = _Rows(code, width // code.lanes, Value(code, INDEX(width)))
            tiles.multiply(tiles.packed(panel, packed))


class _Rows(Tiles):
    def multiply(self, panel: Operands) -> None:
        code, (c, a, b, *_) = self._code, panel
        words = cgutils.alloca_once(code.builder, INDEX, code.lanes)
        with code.loop(c.rows, code.lanes) as first:
            some = a._replace(
                data=a.data + first * a.row_step, rows=(c.rows - first).at_most(code.lanes), columns=b.rows
            )
            for is_turned in code.either(a.column_step > 1):
                (_mark_down if is_turned else _mark_along)(code, some, words)
            with code.loop(some.rows) as i:
                sums = [code.variable(code.constant(0)) for _ in self._offsets]
                factors = some.data + i * a.row_step
                with code.each_bit(Value(code, code.builder.load(code.builder.gep(words, [i.raw])))) as k:
                    left, right = code.broadcast(factors + k * a.column_step), b.data + k * b.row_step
                    for offset, total in zip(self._offsets, sums):
                        total.value = left.multiply_add(code.load(right + offset), total.value)
                self._finish([first + i], [sums], False, panel)


def _is_set(code: Code, vector: Value) -> Any:
    """Not zero, which NaN is not either."""
    return code.builder.fcmp_unordered("!=", vector.raw, code.constant(0).raw)


def _mark_along(code: Code, a: Matrix, words: Any) -> None:
    """Write the word of each row of `a`, whose rows have no gaps."""
    builder = code.builder
    for ragged in code.either(a.columns < _WORD):
        with code.loop(a.rows) as i:
            word = INDEX(0)
            for k in range(0, _WORD, code.lanes):
                vector = code.load(a.data + (i * a.row_step + k), a.columns - k if ragged else None)
                bits = builder.zext(builder.bitcast(_is_set(code, vector), ir.IntType(code.lanes)), INDEX)
                word = builder.or_(word, builder.shl(bits, INDEX(k)))
            builder.store(word, builder.gep(words, [i.raw]))


def _mark_down(code: Code, a: Matrix, words: Any) -> None:
    """The same where its columns have no gaps. Each lane builds one row's word, a half at a time."""
    builder = code.builder
    half, whole = (ir.VectorType(ir.IntType(bits), code.lanes) for bits in (_HALF_WORD, _WORD))
    for ragged in code.either(a.rows < code.lanes):
        word = ir.Constant(whole, None)
        for low in range(0, _WORD, _HALF_WORD):
            count = (a.columns - low).at_most(_HALF_WORD)
            bits = code.variable(Value(code, ir.Constant(half, None)))
            with code.loop(count) as k:  # from the highest bit down
                column = code.load(
                    a.data + (count - k + (low - 1)) * a.column_step, a.rows if ragged else None
                )
                doubled = builder.add(bits.value.raw, bits.value.raw)
                bits.value = Value(code, builder.sub(doubled, builder.sext(_is_set(code, column), half)))
            shift = ir.Constant(whole, [low] * code.lanes)
            word = builder.or_(word, builder.shl(builder.zext(bits.value.raw, whole), shift))
        builder.store(word, builder.bitcast(words, whole.as_pointer()), align=8)
