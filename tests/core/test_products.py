"""The emitted vector code, at each processor's width, against NumPy in float64."""

import re

import numba
import numpy as np
import pytest
from llvmlite import binding, ir

from ding_marl.model.kernels import emitting, product, rowwise, sparse_product
from ding_marl.model.kernels.emitting import PROCESSORS

EDGE = 777.0  # around each result, where nothing may be written


def matrix(rng, rows, columns):
    """With gaps between its rows, which hold NaN so that reading them shows."""
    whole = np.full((rows, columns + 3), np.nan, np.float32)
    whole[:, :columns] = rng.normal(size=(rows, columns))
    return whole[:, :columns]


@pytest.fixture(params=PROCESSORS)
def processor(request, monkeypatch):
    """Forced: LLVM makes vectors of any width out of those that this processor has."""
    monkeypatch.setattr(emitting, "processor_for", lambda *_: PROCESSORS[request.param])


@pytest.mark.parametrize("sparse", [False, True])
def test_products_of_odd_shapes(processor, sparse):
    emitted = sparse_product.sparse_product if sparse else product.product
    layouts = numba.void(*[numba.float32[:, :]] * 4, numba.boolean, *[numba.float32[:, :]] * 2)
    multiply = numba.njit(layouts)(
        lambda c, a, b, start, relu, gate, totals: emitted(c, a, b, start, relu, gate, totals)
    )
    rng = np.random.default_rng(0)
    for width in [64, 96, 128, 192, 288] * 20 if sparse else [*range(1, 70), 127, 128, 200]:
        rows, depth = rng.choice([1, 2, 5, 6, 7, 13, 31, 40]), rng.choice([1, 3, 21, 33, 64, 65, 257, 600])
        a = matrix(rng, rows, depth) if rng.random() < 0.5 else matrix(rng, depth, rows).T
        a *= rng.random(a.shape) < rng.choice([0, 0.1, 0.5, 1] if sparse else [1])
        a[rng.integers(rows), rng.integers(depth)] = rng.choice([1, np.nan])
        b, frame = matrix(rng, depth, width), np.full((rows + 2, width + 20), EDGE, np.float32)
        c = frame[1:-1, 1 : 1 + width]
        c[:] = rng.normal(size=c.shape)
        start, relu = [c[:0], c, matrix(rng, 1, width)][rng.integers(3)], rng.random() < 0.5
        gate, totals = (matrix(rng, count * rng.integers(2), width) for count in (rows, 1))

        expected, sums = a.astype(float) @ b + (start if len(start) else 0), totals + b.sum(0, dtype=float)
        expected = np.where(gate > 0 if len(gate) else True, expected.clip(0) if relu else expected, 0)
        multiply(c, a, b, start, relu, gate, totals)
        np.testing.assert_allclose(c, expected, atol=2e-4)
        np.testing.assert_allclose(totals, sums, atol=2e-4)
        assert (frame == EDGE).sum() == frame.size - c.size


def test_functions_along_ragged_rows(processor):
    @rowwise.rowwise
    def functions(x, row, column):
        return rowwise.exp(x), rowwise.sigmoid(x), rowwise.tanh(x), rowwise.log(1 + x * x), x * row - column

    apply = numba.njit(lambda outputs, inputs: functions(outputs, inputs))
    rng = np.random.default_rng(0)
    for width in range(2, 36):
        x, row, column = matrix(rng, 9, width), matrix(rng, 1, width), matrix(rng, 9, 1)[:, 0]
        x *= np.logspace(-3, 1, 9)[:, None]
        x[0, 0], frame = np.nan, np.full((5, 9, width + 17), EDGE, np.float32)
        apply(tuple(frame[..., :width]), (x, row, column))
        x = x.astype(float)
        expected = np.exp(x), 1 / (1 + np.exp(-x)), np.tanh(x), np.log1p(x * x), x * row - column[:, None]
        np.testing.assert_allclose(frame[..., :width], expected, rtol=5e-6, atol=1e-6)
        assert (frame[..., width:] == EDGE).all()


def test_transposing_every_small_shape():
    emitted, layout = product.transpose, numba.float32[:, :]
    transpose, rng = (
        numba.njit(numba.void(layout, layout))(lambda a, b: emitted(a, b)),
        np.random.default_rng(0),
    )
    for rows, columns in np.ndindex(11, 11):
        source, frame = matrix(rng, rows, columns), np.full((columns + 1, rows + 1), EDGE, np.float32)
        transpose(frame[:-1, :-1], source)
        assert np.array_equal(frame[:-1, :-1], source.T) and (frame == EDGE).sum() == rows + columns + 1


@pytest.mark.parametrize(
    ("triple", "features", "lanes", "multiply_add", "most"),
    [
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,+fma,-avx512f", 8, r"vfmadd\w+\s.*ymm", 12),
        ("x86_64-pc-windows-msvc", "+avx,+avx2,+fma,+avx512f", 16, r"vfmadd\w+\s.*zmm", 24),
        ("arm64-apple-darwin", "+neon", 4, r"fmla", 24),
    ],
)
def test_a_tiles_sums_stay_in_each_processors_registers(triple, features, lanes, multiply_add, most):
    """Reads the assembly, since this computer can run only its own."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(features=features, opt=3)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")
    processor, fields = emitting.processor_for(triple, features), [emitting.POINTER, *[emitting.INDEX] * 4]
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*fields * 6, emitting.INDEX]), "product")
    code = emitting.Code(ir.IRBuilder(function.append_basic_block()), processor)
    values = [emitting.Value(code, each) for each in function.args]
    matrices = [emitting.Matrix(*values[at : at + 5]) for at in range(0, 30, 5)]
    product.emit_product(code, *matrices[:4], values[-1], *matrices[4:])
    code.builder.ret_void()
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)

    loops = re.split(r"\n\.?LBB\w+:", machine.emit_assembly(parsed))
    widest = max(loops, key=lambda loop: len(re.findall(multiply_add, loop)))
    widest = re.split(r"\n\s+(?:j\w+|b\.\w+)\s", widest)[0]
    assert (processor.lanes, len(re.findall(multiply_add, widest))) == (lanes, most)
    assert not re.search(r"[yz]mm.*\(%r[sb]p\)|\(%r[sb]p\).*[yz]mm|\sq\d+, .*\[(sp|x29)", widest)
