"""Writing vector code for numba to compile. LLVM's own vectoriser keeps no tile of sums in registers."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

INDEX, FLOAT = ir.IntType(64), ir.FloatType()
POINTER, _INT32 = FLOAT.as_pointer(), ir.IntType(32)
_ALIGNMENT = 4  # a float's, since rows begin anywhere
_EXPONENT_FIELD = 127, 23  # a float32's: its bias, and its lowest bit


class Processor(NamedTuple):
    lanes: int  # floats in a vector register
    registers: int


PROCESSORS = {
    "avx512": Processor(16, 32),
    "avx2": Processor(8, 16),
    "neon": Processor(4, 32),
    "sse": Processor(4, 16),
}


def processor_for(triple: str, features: str) -> Processor:
    if triple.startswith(("aarch64", "arm64")):
        return PROCESSORS["neon"]
    has = features.split(",")
    return PROCESSORS["avx512" if "+avx512f" in has else "avx2" if "+avx" in has else "sse"]


def _operator(
    on_integers: str | None, on_floats: str | None, swapped: bool = False
) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        if self.raw.type == POINTER:
            return Value(self.code, self.code.builder.gep(self.raw, [self.code.raw(other, INDEX)]))
        pair = self.raw, self.code.raw(other, self.raw.type)
        name = on_integers if isinstance(self.raw.type, ir.IntType) else on_floats
        return Value(self.code, getattr(self.code.builder, str(name))(*(pair[::-1] if swapped else pair)))

    return apply


def _comparison(sign: str) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        builder = self.code.builder
        compare = builder.icmp_signed if self.raw.type == INDEX else builder.fcmp_ordered
        return Value(self.code, compare(sign, self.raw, self.code.raw(other, self.raw.type)))

    return apply


class Value:
    """An index, a pointer or a vector. Arithmetic on it emits instructions."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator(None, "fdiv"), _operator(None, "fdiv", swapped=True)
    __mod__ = _operator("srem", None)
    __and__, __or__ = _operator("and_", None), _operator("or_", None)
    __lt__, __gt__, __ge__ = map(_comparison, ("<", ">", ">="))

    def __abs__(self) -> "Value":
        return self.code.call("fabs", self)

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        """For a comparison. One of the two may be a number."""
        kind = (chosen if isinstance(chosen, Value) else otherwise).raw.type
        pair = (self.code.raw(each, kind) for each in (chosen, otherwise))
        return Value(self.code, self.code.builder.select(self.raw, *pair))

    def at_most(self, bound: Any) -> "Value":
        """NaN stays NaN."""
        return (self > bound).where(bound, self)

    def at_least(self, bound: Any) -> "Value":
        return (self < bound).where(bound, self)

    def multiply_add(self, factor: Any, addend: Any) -> "Value":
        return self.code.call("fmuladd", self, factor, addend)

    def exponent(self) -> "Value":
        """The whole part of the base-2 logarithm, for positive numbers."""
        builder, whole = self.code.builder, ir.VectorType(_INT32, self.code.lanes)
        bias, shift = (ir.Constant(whole, [each] * self.code.lanes) for each in _EXPONENT_FIELD)
        bits = builder.sub(builder.lshr(builder.bitcast(self.raw, whole), shift), bias)
        return Value(self.code, builder.sitofp(bits, self.raw.type))

    def as_exponent(self) -> "Value":
        """2 to the power of the integer that the lowest bits of each lane hold."""
        builder, whole = self.code.builder, ir.VectorType(_INT32, self.code.lanes)
        bias, shift = (ir.Constant(whole, [each] * self.code.lanes) for each in _EXPONENT_FIELD)
        bits = builder.shl(builder.add(builder.bitcast(self.raw, whole), bias), shift)
        return Value(self.code, builder.bitcast(bits, self.raw.type))


class Matrix(NamedTuple):
    """Steps are in floats. One of 0 repeats a row or a column."""

    data: Value
    rows: Value
    columns: Value
    row_step: Value
    column_step: Value


class Code:
    """The body of one function."""

    def __init__(self, builder: Any, processor: Processor) -> None:
        self.builder, self.processor, self.lanes = builder, processor, processor.lanes
        self.vector = ir.VectorType(FLOAT, self.lanes)

    def raw(self, value: Any, kind: Any) -> Any:
        if isinstance(value, Value):
            return value.raw
        return ir.Constant(kind, [float(value)] * self.lanes if kind == self.vector else value)

    def constant(self, number: float) -> Value:
        return Value(self, self.raw(number, self.vector))

    def call(self, name: str, *vectors: Any) -> Value:
        arguments = [self.raw(each, self.vector) for each in vectors]
        return self._intrinsic(f"llvm.{name}.v{self.lanes}f32", self.vector, arguments)

    def broadcast(self, pointer: Value) -> Value:
        """The float at `pointer`, in every lane."""
        return Value(self, self._repeat(self.builder.load(pointer.raw)))

    def load(self, pointer: Value, count: Value | None = None) -> Value:
        """With a `count`, only so many lanes are read, and the rest are 0."""
        address = self.builder.bitcast(pointer.raw, self.vector.as_pointer())
        if count is None:
            return Value(self, self.builder.load(address, align=_ALIGNMENT))
        numbers = ir.Constant(ir.VectorType(_INT32, self.lanes), list(range(self.lanes)))
        mask = self.builder.icmp_signed("<", numbers, self._repeat(self.builder.trunc(count.raw, _INT32)))
        arguments = [address, _INT32(_ALIGNMENT), mask, self.constant(0).raw]
        return self._intrinsic(f"llvm.masked.load.v{self.lanes}f32.p0", self.vector, arguments)

    def store(self, pointer: Value, vector: Value, count: Value | None = None) -> None:
        """With a `count`, which must be under `lanes`, only so many lanes are written."""
        if count is None:
            self._store(pointer, vector.raw)
            return
        # By halves, since a masked store takes some processors twenty cycles.
        left, size = vector.raw, self.lanes // 2
        while size:
            kind = ir.VectorType(_INT32, size)
            low, high = (
                self.builder.shuffle_vector(left, left, ir.Constant(kind, list(range(at, at + size))))
                for at in (0, size)
            )
            has_piece = (count & size) > 0
            with self.when(has_piece):
                self._store(pointer + (count & -2 * size), low)
            left, size = self.builder.select(has_piece.raw, high, low), size // 2

    def interleave(self, first: Value, second: Value) -> list[Value]:
        """Their lanes in turn, as two vectors."""
        order = [lane + own for lane in range(self.lanes) for own in (0, self.lanes)]
        kind = ir.VectorType(_INT32, self.lanes)
        halves = ir.Constant(kind, order[: self.lanes]), ir.Constant(kind, order[self.lanes :])
        return [Value(self, self.builder.shuffle_vector(first.raw, second.raw, half)) for half in halves]

    def buffer(self, floats: int) -> Value:
        """On the stack, aligned as a cache line."""
        space = cgutils.alloca_once(self.builder, FLOAT, floats)
        space.align = 64
        return Value(self, space)

    def variable(self, first: Value) -> "Variable":
        return Variable(self, cgutils.alloca_once_value(self.builder, first.raw))

    @contextlib.contextmanager
    def loop(self, stop: Any, step: Any = 1) -> Iterator[Value]:
        """It is never unrolled, since the addresses of an unrolled tile no longer fit in registers."""
        builder, module = self.builder, self.builder.module
        index, stop = self.variable(Value(self, INDEX(0))), Value(self, self.raw(stop, INDEX))
        body, end = builder.append_basic_block("body"), builder.append_basic_block("end")
        builder.cbranch((stop > 0).raw, body, end)
        builder.position_at_end(body)
        yield index.value
        index.value += step
        # LLVM knows a loop's settings by a node that begins with itself.
        never = module.add_metadata(["llvm.loop.unroll.disable"])
        settings = ir.MDValue(module, [], str(len(module.metadata)))
        settings.operands = settings, never
        builder.cbranch((index.value < stop).raw, body, end).set_metadata("llvm.loop", settings)
        builder.position_at_end(end)

    @contextlib.contextmanager
    def each_bit(self, word: Value) -> Iterator[Value]:
        """A loop over the places of the bits that are set, from the lowest."""
        builder, left = self.builder, self.variable(word)
        body, end = builder.append_basic_block("bit"), builder.append_basic_block("end")
        builder.cbranch(builder.icmp_unsigned("!=", word.raw, INDEX(0)), body, end)
        builder.position_at_end(body)
        yield Value(self, builder.cttz(left.value.raw, cgutils.true_bit))
        left.value &= left.value - 1
        builder.cbranch(builder.icmp_unsigned("!=", left.value.raw, INDEX(0)), body, end)
        builder.position_at_end(end)

    def when(self, condition: Value) -> contextlib.AbstractContextManager[None]:
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> Iterator[bool]:
        """Emits the body of a `for` over it twice: for where `condition` holds, and for where it does not."""
        with self.builder.if_else(condition.raw) as branches:
            for holds, branch in zip((True, False), branches):
                with branch:
                    yield holds

    def _store(self, pointer: Value, vector: Any) -> None:
        self.builder.store(
            vector, self.builder.bitcast(pointer.raw, vector.type.as_pointer()), align=_ALIGNMENT
        )

    def _repeat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(empty, scalar, _INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, self.lanes), None))

    def _intrinsic(self, name: str, result: Any, arguments: Sequence[Any]) -> Value:
        kind = ir.FunctionType(result, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return Value(self, self.builder.call(function, arguments))


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, code: Code, slot: Any) -> None:
        self._code, self._slot = code, slot

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._code.builder.store(new.raw, self._slot)


def call_emitted(
    context: Any,
    builder: Any,
    name: str,
    emit: Callable[..., None],
    arguments: Sequence[tuple[Any, Any]],
    processor: Processor | None = None,
) -> None:
    """Call the function whose body `emit(code, *arguments)` writes, emitting it once for each module.

    `arguments` are numba's (type, value) pairs. A float32 array reaches `emit` as a `Matrix`, which has
    one column if the array has one axis; None as one with no rows; and an integer as a `Value`.
    """
    triple, _, features = context.codegen().magic_tuple()
    processor = processor or processor_for(triple, features)
    fields = [_fields(context, builder, *pair) for pair in arguments]
    flat = functools.reduce(list.__add__, fields)
    name = f"ding_marl.{name}.{processor.lanes}x{processor.registers}"
    if name not in builder.module.globals:
        # In a module apart, or numba would let LLVM reorder its arithmetic as it may the kernel's.
        module, kind = context.create_module(name), ir.FunctionType(ir.VoidType(), [x.type for x in flat])
        function = ir.Function(module, kind, name)
        function.linkage = "weak_odr"
        function.attributes.add("noinline")
        code = Code(ir.IRBuilder(function.append_basic_block()), processor)
        given = (Value(code, each) for each in function.args)
        emit(code, *(Matrix(*(next(given) for _ in own)) if own[1:] else next(given) for own in fields))
        code.builder.ret_void()
        context.active_code_library.add_ir_module(module)
        ir.Function(builder.module, kind, name)
    builder.call(builder.module.globals[name], flat)


def _fields(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    if kind is types.none:
        return [ir.Constant(POINTER, None), *[INDEX(0)] * 4]
    if not isinstance(kind, types.Array):
        return [context.cast(builder, value, kind, types.int64)]
    if kind.dtype != types.float32 or kind.ndim not in (1, 2):
        raise TypeError(f"Expected a float32 matrix, got {kind}.")
    array = context.make_array(kind)(context, builder, value)
    rows, columns = [*cgutils.unpack_tuple(builder, array.shape), INDEX(1)][:2]
    steps = [builder.ashr(stride, INDEX(2)) for stride in cgutils.unpack_tuple(builder, array.strides)]
    row_step, column_step = [*steps, INDEX(0)][:2]
    is_single = builder.icmp_signed("==", rows, INDEX(1))
    return [array.data, rows, columns, builder.select(is_single, INDEX(0), row_step), column_step]
