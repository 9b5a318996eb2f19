"""Dense and GRU stacks as one autograd function."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.model.kernels import stack_kernels as kernels
from ding_marl.model.kernels.addresses import Addresses
from ding_marl.model.kernels.product import TILE_ROWS
from ding_marl.model.kernels.threads import PARTS, run_parts
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.layers import RNNLayer
from ding_marl.model.tape import as_array, as_tensor, each_time, is_any_descended, workspace
from ding_marl.model.torch_private import may_have_hooks

_ACTIVATIONS = {nn.ReLU: kernels.RELU, nn.Tanh: kernels.TANH}
_SPAN_FLOATS = 96_000  # of workspace, which then fits a second-level cache
_FEWEST_ROWS, _MOST_ROWS = 48, 240  # in a span; with fewer, reading the weights takes longer than using them
_WORTH_SPLITTING = 12_000_000  # multiplications; less is done before another thread would wake
_NOTHING = np.empty((0, 0, 0), np.float32)

Twin = Callable[[Tensor], Tensor]


class Memory(NamedTuple):
    """For a stack with a GRU."""

    hidden: Tensor  # [..., H] before the first step
    reset: Tensor | None  # [T, ...]
    hold: Tensor | None


class Layout(NamedTuple):
    """How S sequences of T steps are cut, for K networks."""

    parts: list[tuple[slice, np.ndarray]]  # each part's rows of workspace, and its blocks' (first row, rows)
    span: int  # steps
    longest: int  # rows in the largest span, counting every step


@functools.lru_cache(maxsize=256)
def _lay_out(length: int, sequences: int, networks: int, size: int, columns: int) -> Layout:
    parts = PARTS if length * sequences * networks * size >= _WORTH_SPLITTING else 1
    most = min(max(_SPAN_FLOATS // columns, _FEWEST_ROWS), _MOST_ROWS)
    step = parts // math.gcd(parts, networks)
    count = min(step * math.ceil(sequences / most / step), sequences)  # so that the parts come out even
    # Blocks of whole tiles, unless that would leave the parts uneven.
    unit = TILE_ROWS if sequences >= 4 * TILE_ROWS * count else 1
    edges = [*(round(sequences * block / count / unit) * unit for block in range(count)), sequences]
    blocks = np.array(
        [(a * networks + k, b - a) for k in range(networks) for a, b in itertools.pairwise(edges)]
    )
    widest = int(blocks[:, 1].max())
    spans = math.ceil(length / max(most // widest, 1))
    span = math.ceil(length / spans)
    spans, cuts = math.ceil(length / span), sorted({len(blocks) * part // parts for part in range(parts + 1)})
    return Layout(
        [(slice(a * spans, b * spans), blocks[a:b]) for a, b in itertools.pairwise(cuts)],
        span,
        kernels.padded(span * widest),
    )


class Stack:
    """K chains of equal shape, each of `Linear`, `LayerNorm`, `ReLU`, `Tanh` and at most one GRU."""

    def __init__(
        self, rows: list[list[int]], columns: int, parameters: list[nn.Parameter], networks: int
    ) -> None:
        self.layers, self.parameters, self.networks = np.array(rows), parameters, networks
        self.hidden_size = next(
            (row[kernels.OUTPUTS] // 3 for row in rows if row[kernels.KIND] >= kernels.GRU), 0
        )
        self.output_size = (
            self.hidden_size if rows[-1][kernels.KIND] >= kernels.GRU else rows[-1][kernels.OUTPUTS]
        )
        self._columns = columns  # of a block's workspace
        self._widest = int(self.layers[:, :2].max())
        self._size = sum(parameter.numel() for parameter in parameters) // networks
        self._places = list(
            itertools.pairwise(itertools.accumulate((p.numel() for p in parameters), initial=0))
        )
        self._addresses = Addresses(parameters)

    @classmethod
    def of(cls, chains: Sequence[Sequence[nn.Module]]) -> "Stack | None":
        """None if the kernels do not cover these modules."""
        plans = [_plan(chain) for chain in chains]
        if plans[0] is None or any(plan is None or plan[0] != plans[0][0] for plan in plans):
            return None
        return cls(
            plans[0][0],
            plans[0][1],
            [parameter for plan in plans if plan for parameter in plan[2]],
            len(plans),
        )

    def covers(self, x: Tensor) -> bool:
        return is_covered(x) and self.parameters[0].dtype == torch.float32

    def __call__(
        self, x: Tensor, twin: Twin, memory: Memory | None = None, ids: int = 0
    ) -> tuple[Tensor, Tensor]:
        """The output [..., O] and the states [..., H] for `x` [..., D]. The states carry no gradient.

        Rows take the K networks in turn. With a GRU, the first axis is time. `twin` computes the same
        output in plain PyTorch, for second derivatives. With `ids`, each row is completed by a one-hot of
        its place among so many.
        """
        if x.shape[-1] + ids != self.layers[0, kernels.INPUTS]:  # compiled code checks no bounds
            raise RuntimeError(
                f"Expected {self.layers[0, kernels.INPUTS]} input features, got {x.shape[-1]}."
            )
        if torch.is_grad_enabled() and (x.requires_grad or any(p.requires_grad for p in self.parameters)):
            return _StackFunction.apply(self, twin, memory, x, *self.parameters)
        return self.run(x, memory, keep=False)[:2]

    def run(self, x: Tensor, memory: Memory | None, keep: bool) -> tuple[Tensor, Tensor, Any]:
        """The output, the states, and with `keep` what `gradients` needs."""
        leading = x.shape[:-1]
        rows = as_array(x).reshape(leading[0] if memory else 1, -1, x.shape[-1])
        hidden, flags, events = _NOTHING, np.zeros(rows.shape[:2], np.uint8), []
        if memory:
            hidden = as_array(memory.hidden).reshape(1, rows.shape[1], self.hidden_size)
            given = (memory.reset, kernels.RESET), (memory.hold, kernels.HOLD)
            events = [(as_array(flag), np.uint8(bit)) for flag, bit in given if flag is not None]
        y, states = (
            np.empty((*flags.shape, size), np.float32) for size in (self.output_size, self.hidden_size)
        )
        packed, turned = (
            np.empty((self.networks, size), np.float32) for size in (self._size * keep, self._size)
        )
        layout, work, advance = self._forward(turned, rows, hidden, flags, y, states, keep)

        def job() -> None:
            pack_weights(self._addresses, packed, turned)
            if events:
                flags.reshape(leading)[:] = sum(flag * bit for flag, bit in events)
            advance()

        each_time(job, changes_state=False)
        outputs = [as_tensor(each.reshape(*leading, each.shape[-1])) for each in (y, states)]
        return outputs[0], outputs[1], (layout, packed, flags, work, x.shape)

    def stepper(
        self, x: np.ndarray, state: np.ndarray, flags: np.ndarray, y: np.ndarray
    ) -> tuple[Callable[[], None], Callable[[], None]]:
        """Two functions: one copies the weights as they are then, and one takes a step with that copy.

        The step reads `x` [1, S * K, D] and `flags`, fills `y`, and advances `state` in place.
        """
        turned = np.empty((self.networks, self._size), np.float32)
        advance = self._forward(turned, x, state, flags, y, state, keep=False)[2]
        return functools.partial(pack_weights, self._addresses, turned[:0], turned), advance

    def gradients(self, kept: Any, d_y: Tensor, of_input: bool, of_weights: bool) -> list[Tensor | None]:
        """Of the input, then of each parameter."""
        layout, packed, flags, work, shape = kept
        deltas = as_array(d_y).reshape(*flags.shape, self.output_size)
        d_x = np.empty((*flags.shape, shape[-1]), np.float32) if of_input else _NOTHING
        d_weights = np.empty((len(layout.parts), *packed.shape), np.float32)
        total = np.empty(packed.size * of_weights, np.float32)

        def run_part(part: int) -> None:
            numbers, blocks = layout.parts[part]
            scratch = np.empty((6, layout.longest * self._widest + kernels.LINE), np.float32)
            d_weights[part] = 0
            kernels.backward(
                blocks,
                layout.span,
                self.layers,
                packed,
                flags,
                work[numbers],
                deltas,
                scratch,
                d_weights[part],
                d_x,
                of_weights,
            )

        def job() -> None:
            run_parts(run_part, len(layout.parts))
            if of_weights:
                kernels.unpack(self._addresses.sides, d_weights.reshape(len(d_weights), -1), total)

        each_time(job, changes_state=False)
        by_parameter = [
            as_tensor(total[a:b].reshape(p.shape)) if of_weights else None
            for (a, b), p in zip(self._places, self.parameters)
        ]
        return [as_tensor(d_x.reshape(shape)) if of_input else None, *by_parameter]

    def _forward(
        self,
        turned: np.ndarray,
        x: np.ndarray,
        hidden: np.ndarray,
        flags: np.ndarray,
        y: np.ndarray,
        states: np.ndarray,
        keep: bool,
    ) -> tuple[Layout, np.ndarray, Callable[[], None]]:
        """The layout, the workspace, and a function that runs the kernel on these arrays."""
        layout = _lay_out(len(x), x.shape[1] // self.networks, self.networks, self._size, self._columns)
        floats = layout.longest * self._columns + kernels.LINE
        work = workspace(layout.parts[-1][0].stop if keep else len(layout.parts), floats)
        calls = [
            functools.partial(
                kernels.forward,
                blocks,
                layout.span,
                self.layers,
                turned,
                x,
                hidden,
                flags,
                work[own],
                y,
                states,
            )
            for part, (numbers, blocks) in enumerate(layout.parts)
            for own in [numbers if keep else slice(part, part + 1)]
        ]
        if len(calls) == 1:
            return layout, work, calls[0]
        return layout, work, functools.partial(run_parts, lambda part: calls[part](), len(calls))


def pack_weights(weights: Addresses, packed: np.ndarray, turned: np.ndarray) -> None:
    if (table := weights.table()) is None:  # such as for weights that are a transposed view
        copies = Addresses([each.detach().float().contiguous() for each in weights.tensors])
        table = copies.table()
    kernels.pack(table, packed.ravel(), turned.ravel())


class _StackFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, twin: Twin, memory: Memory | None, x: Tensor, *_: Tensor) -> Any:
        ctx.stack, ctx.twin = stack, twin
        y, states, ctx.kept = stack.run(x, memory, keep=True)
        ctx.save_for_backward(x)
        ctx.mark_non_differentiable(states)
        ctx.set_materialize_grads(False)
        return y, states

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, _: Any) -> Any:
        stack, wanted = ctx.stack, ctx.needs_input_grad[3:]
        if torch.is_grad_enabled():
            (x,) = ctx.saved_tensors
            return None, None, None, *twin_gradients(ctx.twin(x), (x, *stack.parameters), wanted, d_y)
        of_weights = any(wanted[1:]) and is_any_descended(stack.parameters)
        return None, None, None, *stack.gradients(ctx.kept, d_y, wanted[0], of_weights)


def _plan(chain: Sequence[nn.Module]) -> tuple[list[list[int]], int, list[Any]] | None:
    """The table of layers, the columns of workspace that they use, and their parameters in order."""
    rows: list[list[int]] = []
    parameters: list[Any] = []
    reads = columns = 0
    for module in chain:
        if may_have_hooks(module):  # such as a weight norm's
            return None
        if type(module) in _ACTIVATIONS and rows and rows[-1][kernels.KIND] == kernels.LINEAR:
            rows[-1][kernels.KIND] = _ACTIVATIONS[type(module)]
            continue
        if _is_plain_norm(module, rows):
            rows[-1][kernels.NORMED] = 1
            parameters += [module.weight, module.bias]
            columns += rows[-1][kernels.OUTPUTS] + 1
            continue
        if type(module) is nn.Linear and module.bias is not None:
            own, kind = [module.weight, module.bias], kernels.LINEAR
        elif type(module) is RNNLayer and module.is_gru:
            own = [
                getattr(module.rnn, f"{name}_l0") for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
            ]
            kind = kernels.RESIDUAL_GRU if module.res_link else kernels.GRU
        else:
            return None
        outputs, inputs = own[0].shape
        columns = columns or inputs
        at = sum(each.numel() for each in parameters)
        after_relu = bool(rows) and rows[-1][kernels.KIND] == kernels.RELU
        rows.append([inputs, outputs, kind, at, reads, columns, 0, after_relu])
        parameters += own
        reads, columns = (
            (columns, columns + outputs)
            if kind == kernels.LINEAR
            else (columns + 5 * outputs // 3, columns + 2 * outputs)
        )
    return (rows, columns, parameters) if rows else None


def _is_plain_norm(module: nn.Module, rows: list[list[int]]) -> bool:
    """A layer norm with PyTorch's defaults, straight after a linear layer."""
    return (
        type(module) is nn.LayerNorm
        and bool(rows)
        and (rows[-1][kernels.KIND], rows[-1][kernels.NORMED]) == (kernels.LINEAR, 0)
        and (module.normalized_shape, module.eps) == ((rows[-1][kernels.OUTPUTS],), kernels.NORM_EPSILON)
        and module.bias is not None
    )
