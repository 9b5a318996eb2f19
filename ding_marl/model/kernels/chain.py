"""A loop over calls of numba functions, with no Python between them.

Only the calls are emitted, with their arguments as constants. The functions run as numba compiled them, so
they give the same bits as when Python calls them, and a chain is made in milliseconds.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

_INT = ir.IntType(64)
_FAILED = -1
STEP = object()  # as an argument: the number of the step


class Row(NamedTuple):
    """As an argument: `array[step]`."""

    array: np.ndarray


class Chain:
    @global_compiler_lock
    def __init__(self, calls: Sequence[functools.partial]) -> None:
        """Arguments are arrays and numbers, by position. A call that gives False stops the chain."""
        self._calls = calls  # which hold the arrays
        rows = [each.array for call in calls for each in call.args if isinstance(each, Row)]
        self._length = min(map(len, rows), default=2**62)
        context = cpu_target.target_context
        module = ir.Module()
        _emit_loop(context, ir.Function(module, ir.FunctionType(_INT, [_INT, _INT]), "chain"), calls)
        # Mere calls have nothing to optimise, and an engine of its own is freed with the chain.
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            opt=0, jit=True
        )
        module.triple = machine.triple
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        self._engine.finalize_object()
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
        self._run = prototype(self._engine.get_function_address("chain"))

    def __call__(self, first: int, end: int) -> int:
        """Make the calls for each step from `first` on. Gives `end`, or the step in which it was stopped."""
        if not 0 <= first < end <= self._length:
            raise IndexError(f"There are no steps from {first} to {end}.")
        if (reached := self._run(first, end)) == _FAILED:
            raise RuntimeError("A compiled function raised an exception. Set policy.fused=false to see it.")
        return reached


def _emit_loop(context: Any, function: ir.Function, calls: Sequence[functools.partial]) -> None:
    first, end = function.args
    entry, body = function.append_basic_block(), function.append_basic_block()
    builder = ir.IRBuilder(entry)
    builder.branch(body)
    builder.position_at_end(body)
    step = builder.phi(_INT)
    step.add_incoming(first, entry)
    for call in calls:
        kinds, values = zip(*(_argument(context, builder, each, step) for each in call.args))
        dispatcher: Any = call.func
        dispatcher.compile(kinds)
        compiled = dispatcher.overloads[kinds]
        gives = compiled.signature.return_type
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        callee = builder.inttoptr(
            _INT(address), context.call_conv.get_function_type(gives, kinds).as_pointer()
        )
        status, result = context.call_conv.call_function(builder, callee, gives, kinds, values)
        with builder.if_then(status.is_error):
            builder.ret(_INT(_FAILED))
        if gives == types.boolean:
            with builder.if_then(builder.not_(result)):
                builder.ret(step)
    following = builder.add(step, _INT(1))
    with builder.if_then(builder.icmp_signed("==", following, end)):
        builder.ret(end)
    step.add_incoming(following, builder.block)
    builder.branch(body)


def _argument(context: Any, builder: ir.IRBuilder, given: Any, step: ir.Value) -> tuple[Any, ir.Value]:
    """Its type in numba, and its value."""
    if given is STEP:
        return types.int64, step
    if isinstance(given, Row):
        example, stride = given.array[0], given.array.strides[0]
        address = builder.add(_INT(given.array.ctypes.data), builder.mul(step, _INT(stride)))
    elif isinstance(given, np.ndarray):
        example, address = given, _INT(given.ctypes.data)
    else:
        return numba.typeof(given), context.get_value_type(numba.typeof(given))(np.asarray(given).item())
    kind = numba.typeof(example)
    data = builder.inttoptr(address, context.get_data_type(getattr(kind, "dtype", kind)).as_pointer())
    if not isinstance(kind, types.Array):
        return kind, context.unpack_value(builder, kind, data)
    # Not the context's own make_array, which would start the whole compiler.
    array = cgutils.create_struct_proxy(kind)(context, builder)
    array.data, array.nitems, array.itemsize = data, _INT(example.size), _INT(example.itemsize)
    array.shape, array.strides = (
        ir.ArrayType(_INT, len(sizes))([_INT(size) for size in sizes])
        for sizes in (example.shape, example.strides)
    )
    return kind, array._getvalue()
