"""Putting stacks behind the modules that they can stand in for."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.model.kernels.critics import FusedCritics
from ding_marl.model.kernels.linears import fused_linears
from ding_marl.model.kernels.mixing import fused_mix
from ding_marl.model.kernels.sets import FusedSets
from ding_marl.model.kernels.stack import Memory, Stack
from ding_marl.model.kernels.statistics import fused_standardize, fused_update, fused_value_update
from ding_marl.model.layers import MLP, Embedding, Encoder, Network
from ding_marl.model.maqac import JointCritics
from ding_marl.model.members import Linears
from ding_marl.model.mixers import QMixer
from ding_marl.model.sets import SetAttention
from ding_marl.model.team import AgentNetworks, AgentSlice, TeamInput, inputs_of
from ding_marl.model.torch_private import may_have_hooks
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import Standardizer, ValueNormalizer


def fuse(root: nn.Module) -> None:
    """Give every module in `root` its fused path, where it has one."""
    for module in root.modules():
        if type(module) is MLP:
            stack = Stack.of([list(module)])
            module.fused = None if stack is None else FusedMLP(module, stack)
        elif type(module) is Embedding:
            module.fused = FusedEmbedding.of(module)
        elif type(module) is SetAttention:
            module.fused = None if any(map(may_have_hooks, module.layers)) else FusedSets(module)
        elif isinstance(module, QMixer):
            module.fused = fused_mix
        elif type(module) is Linears:
            module.fused = fused_linears
        elif type(module) is Standardizer:
            module.fused, module.fused_forward = fused_update, fused_standardize
        elif type(module) is ValueNormalizer:
            module.fused = fused_value_update
        elif type(module) is JointCritics:
            heads = Stack.of([list(head) for head in module.heads])
            module.fused = None if heads is None else FusedCritics(module, heads)
        elif isinstance(module, AgentNetworks):
            pairs = itertools.groupby(zip(module.slices, module.networks), lambda pair: pair[0].group)
            groups = [FusedGroup.of(*zip(*members)) for _, members in pairs]
            module.fused = None if None in groups else FusedTeam(groups)  # type: ignore[arg-type]
            for single in module.singles:
                fuse(single)


def _is_standard(network: Any) -> bool:
    """Whether it is as the built-in models make it: a user may have replaced any part."""
    if type(network).forward is not Network.forward or type(network.encoder) is not Encoder:
        return False
    head = network.head[0] if type(network.head) is nn.Sequential and len(network.head) == 2 else network.head
    return type(head) is MLP and type(network.encoder.mlp) is MLP


class FusedMLP:
    def __init__(self, mlp: MLP, stack: Stack) -> None:
        self._mlp, self._stack = mlp, stack

    def __call__(self, x: Tensor) -> Tensor | None:
        if not self._stack.covers(x):
            return None
        return self._stack(x, self._mlp.plain)[0]


class FusedEmbedding:
    """One stack for the encoder's layers and the head, which can then pass over a ReLU's zeros."""

    def __init__(self, encoder: Encoder, head: MLP, stack: Stack) -> None:
        self._encoder, self._head, self._stack = encoder, head, stack

    @classmethod
    def of(cls, embedding: Embedding) -> "FusedEmbedding | None":
        encoder, head = embedding[0], embedding[-1]
        if len(embedding) != 2 or type(encoder) is not Encoder or type(head) is not MLP:
            return None
        if type(encoder.mlp) is not MLP or any(map(may_have_hooks, (encoder, encoder.mlp, head))):
            return None
        stack = Stack.of([[*encoder.mlp, *head]])
        return None if stack is None else cls(encoder, head, stack)

    def __call__(self, parts: Sequence[Tensor]) -> Tensor:
        x = self._encoder.features(parts)
        return self._stack(x, self._twin)[0] if self._stack.covers(x) else self._twin(x)

    def _twin(self, x: Tensor) -> Tensor:
        return self._head.plain(self._encoder.mlp.plain(x))


class FusedGroup:
    """The networks of one group, shared or one for each agent, as a single call."""

    def __init__(
        self,
        slices: Sequence[AgentSlice],
        networks: Sequence[Any],
        stack: Stack,
        endings: Sequence[nn.Module | None],
    ) -> None:
        self.slices, self.networks, self.stack, self.endings = slices, networks, stack, endings
        self.span = slice(slices[0].span.start, slices[-1].span.stop)

    @classmethod
    def of(cls, slices: Sequence[AgentSlice], networks: Sequence[Any]) -> "FusedGroup | None":
        if not all(map(_is_standard, networks)):
            return None
        chains, endings = [], []
        for network in networks:
            head, ending = (network.head, None) if isinstance(network.head, MLP) else network.head
            chains.append([*network.encoder.mlp, *([network.rnn] if network.rnn else []), *head])
            endings.append(ending)
        stack = Stack.of(chains)
        return None if stack is None else cls(slices, networks, stack, endings)

    def __call__(self, inputs: TeamInput, hidden: Tensor) -> tuple[Tensor, Tensor]:
        first, parts = self.slices[0], inputs.obs[self.slices[0].group]
        # The group's vectors serve as they are, unless several critics read one state. The kernel adds ids.
        encoder, pointer = self.networks[0].encoder, self.networks[0].pointer
        if len(parts) == 1 and parts[0].shape[2] == self.span.stop - self.span.start and encoder.sets is None:
            x, ids = parts[0], first.with_id * parts[0].shape[2]
        else:
            pairs = zip(self.slices, self.networks)
            read = [network.encoder.read(inputs_of(inputs, served)) for served, network in pairs]
            x, ids = join([features for features, _ in read], 2), 0
        leading, hidden = x.shape[:3], hidden[:, self.span]
        reset = inputs.reset_of(self.span)
        hold = None if inputs.hold is None else inputs.hold[:, :, self.span]

        def twin(rows: Tensor) -> Tensor:
            outputs = []
            if ids:
                rows = torch.cat([rows, torch.eye(ids).expand(*leading, -1)], -1)
            for k, network in enumerate(self.networks):
                own = slice(k, None, len(self.networks))
                features = network.encoder.mlp.plain(rows[:, :, own])
                if network.rnn is not None:
                    features, _ = network.rnn(
                        features,
                        hidden[:, own],
                        *(None if f is None else f.expand(leading)[:, :, own] for f in (reset, hold)),
                    )
                outputs.append((network.head if self.endings[k] is None else network.head[0]).plain(features))
            return join(outputs, 2)

        y, states = self.stack(x, twin, Memory(hidden, reset, hold) if self.stack.hidden_size else None, ids)
        y = self.finish(y)
        return y if pointer is None else pointer(y, join([kept for _, kept in read], 2)), states

    def finish(self, y: Tensor) -> Tensor:
        """Add the deviations of continuous actions to `y` [..., n, O]."""
        if self.endings[0] is None:
            return y
        return join(
            [ending(own) for ending, own in zip(self.endings, y.chunk(len(self.endings), -2)) if ending], -2
        )


class FusedTeam:
    def __init__(self, groups: Sequence[FusedGroup]) -> None:
        self.groups = groups

    def __call__(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None] | None:
        if hidden.requires_grad or not self.groups[0].stack.covers(max(inputs.obs[0], key=torch.numel)):
            return None
        outputs, states = zip(*(group(inputs, hidden) for group in self.groups))
        return list(outputs), join(states, 2) if hidden.shape[-1] else None
