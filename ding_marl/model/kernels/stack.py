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
from ding_marl.model.kernels.threads import PARTS, run_parts
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.layers import RNNLayer
from ding_marl.model.torch_private import may_have_hooks

_ACTIVATIONS = {nn.ReLU: kernels.RELU, nn.Tanh: kernels.TANH}
_BLOCK_ROWS = 240  # a block's activations then stay in the second-level cache
_FEWEST_SEQUENCES = 24  # below this the GRU's step is too small a product to be efficient
_WORTH_SPLITTING = 12_000_000  # multiplications; less is done before another thread would wake
_NOTHING = np.empty((0, 0, 0), np.float32)

Twin = Callable[[Tensor], Tensor]


class Layout(NamedTuple):
    """How S sequences of T steps are cut, for K networks."""

    parts: list[tuple[slice, np.ndarray]]  # each part's blocks: their numbers, and their (first row, rows)
    blocks: int
    longest: int  # rows in the largest block, counting every step


@functools.lru_cache(maxsize=256)
def _lay_out(length: int, sequences: int, networks: int, size: int) -> Layout:
    parts = PARTS if length * sequences * networks * size >= _WORTH_SPLITTING else 1
    count = math.ceil(sequences / max(_BLOCK_ROWS // length, _FEWEST_SEQUENCES))
    step = parts // math.gcd(parts, networks)
    count = min(step * math.ceil(count / step), sequences)  # so that the parts come out even
    edges = [sequences * block // count for block in range(count + 1)]
    blocks = np.array(
        [(a * networks + k, b - a) for k in range(networks) for a, b in itertools.pairwise(edges)]
    )
    cuts = sorted({len(blocks) * part // parts for part in range(parts + 1)})
    return Layout(
        [(slice(a, b), blocks[a:b]) for a, b in itertools.pairwise(cuts)],
        len(blocks),
        length * int(blocks[:, 1].max()),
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
        self,
        x: Tensor,
        twin: Twin,
        hidden: np.ndarray = _NOTHING,
        flags: np.ndarray | None = None,
        ids: int = 0,
    ) -> tuple[Tensor, Tensor]:
        """The output and the states, [T, S * K, ...], for `x` [T, S * K, D]. The states carry no gradient.

        `twin` computes the same output in plain PyTorch, for second derivatives. With `ids`, each row
        is completed by a one-hot of its place among so many.
        """
        if x.shape[2] + ids != self.layers[0, kernels.INPUTS]:  # compiled code checks no bounds
            raise RuntimeError(f"Expected {self.layers[0, kernels.INPUTS]} input features, got {x.shape[2]}.")
        if torch.is_grad_enabled() and (x.requires_grad or any(p.requires_grad for p in self.parameters)):
            return _StackFunction.apply(self, twin, hidden, flags, x, *self.parameters)
        y, states, _ = self.run(
            self.turned(self.packed()), x.detach().contiguous().numpy(), hidden, flags, keep=False
        )
        return torch.from_numpy(y), torch.from_numpy(states)

    def packed(self) -> np.ndarray:
        """[K, P] a copy of the weights."""
        return np.concatenate([p.detach().numpy() for p in self.parameters], axis=None).reshape(
            self.networks, -1
        )

    def turned(self, packed: np.ndarray) -> np.ndarray:
        return kernels.transposed(packed, self.layers)

    def run(
        self, turned: np.ndarray, x: np.ndarray, hidden: np.ndarray, flags: np.ndarray | None, keep: bool
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """The output, the states, and with `keep` what `gradients` needs."""
        length, rows = x.shape[:2]
        layout = _lay_out(length, rows // self.networks, self.networks, self._size)
        flags = np.zeros((length, rows), np.uint8) if flags is None else flags
        y = np.empty((length, rows, self.output_size), np.float32)
        states = np.empty((length, rows, self.hidden_size), np.float32)
        work = np.empty(
            (layout.blocks if keep else len(layout.parts), layout.longest * self._columns), np.float32
        )

        def run_part(part: int) -> None:
            numbers, blocks = layout.parts[part]
            kernels.forward(
                blocks,
                self.layers,
                turned,
                x,
                hidden,
                flags,
                work[numbers if keep else slice(part, part + 1)],
                y,
                states,
            )

        run_parts(run_part, len(layout.parts))
        return y, states, (layout, flags, work, x.shape)

    def stepper(self, x: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """A function of (state, flags) that takes one step on `x` [1, S * K, D], with the weights as they
        are now. It advances the state in place, and reuses its output array.
        """
        turned, rows = self.turned(self.packed()), x.shape[1]
        layout = _lay_out(1, rows // self.networks, self.networks, self._size)
        y = np.empty((1, rows, self.output_size), np.float32)
        work = np.empty((len(layout.parts), 1, layout.longest * self._columns), np.float32)

        def step(state: np.ndarray, flags: np.ndarray) -> np.ndarray:
            def run_part(part: int) -> None:
                kernels.forward(
                    layout.parts[part][1], self.layers, turned, x, state, flags, work[part], y, state
                )

            run_parts(run_part, len(layout.parts))
            return y

        return step

    def gradients(
        self, packed: np.ndarray, kept: Any, d_y: np.ndarray, of_input: bool
    ) -> tuple[Tensor | None, ...]:
        """Of the input, then of each parameter."""
        layout, flags, work, shape = kept
        d_x = np.empty(shape, np.float32) if of_input else _NOTHING
        d_weights = np.zeros((len(layout.parts), *packed.shape), np.float32)

        def run_part(part: int) -> None:
            numbers, blocks = layout.parts[part]
            scratch = np.empty((5, max(layout.longest * self._widest, self._size)), np.float32)
            kernels.backward(
                blocks, self.layers, packed, flags, work[numbers], d_y, scratch, d_weights[part], d_x
            )

        run_parts(run_part, len(layout.parts))
        total = (d_weights[0] if len(d_weights) == 1 else d_weights.sum(0)).ravel()
        by_parameter = [
            torch.from_numpy(total[a:b].reshape(p.shape)) for (a, b), p in zip(self._places, self.parameters)
        ]
        return torch.from_numpy(d_x) if of_input else None, *by_parameter


class _StackFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        stack: Stack,
        twin: Twin,
        hidden: np.ndarray,
        flags: np.ndarray | None,
        x: Tensor,
        *_: Tensor,
    ) -> Any:
        ctx.stack, ctx.twin, ctx.packed = stack, twin, stack.packed()
        y, states, ctx.kept = stack.run(
            stack.turned(ctx.packed), x.detach().contiguous().numpy(), hidden, flags, keep=True
        )
        outputs = torch.from_numpy(y), torch.from_numpy(states)
        ctx.save_for_backward(x)
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, _: Any) -> Any:
        stack, wanted = ctx.stack, ctx.needs_input_grad[4:]
        if torch.is_grad_enabled():
            (x,) = ctx.saved_tensors
            found = twin_gradients(ctx.twin(x), (x, *stack.parameters), wanted, d_y)
        else:
            found = stack.gradients(ctx.packed, ctx.kept, d_y.contiguous().numpy(), wanted[0])
        return None, None, None, None, *found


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
        rows.append(
            [inputs, outputs, kind, sum(parameter.numel() for parameter in parameters), reads, columns, 0]
        )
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
