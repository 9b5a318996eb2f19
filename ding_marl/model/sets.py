"""Networks that read sets and graphs. No weight depends on how many entities there are, or on their order.

token    x_e = MLP(own features, features of e, which set e is in), and one token of the own features alone
block    x += softmax(q k / sqrt(d)) v  over the tokens that are present;   x += MLP(norm(x))
summary  the own token, and each set's mean and maximum
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ding_marl.model.shapes import Attention, InputShape, OutputShape, SetShape
from ding_marl.rl.distributions import join

_FAR_BELOW = -1e30


def split_sets(vector: Tensor, sets: Sequence[SetShape]) -> tuple[list[Tensor], Tensor]:
    """Each set's rows [..., count, width + 1], and the columns after them."""
    sizes = [each.size for each in sets]
    *pieces, own = vector.split([*sizes, vector.shape[-1] - sum(sizes)], -1)
    return [piece.unflatten(-1, (each.count, each.width + 1)) for piece, each in zip(pieces, sets)], own


def attend(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, heads: int) -> Tensor:
    """Over tokens [..., n, W]. `visible` [..., n or 1, n] says which each may read."""
    query, key, value = (each.unflatten(-1, (heads, -1)).transpose(-2, -3) for each in (query, key, value))
    scores = query @ key.transpose(-1, -2) / math.sqrt(query.shape[-1])
    shares = torch.where(visible[..., None, :, :], scores, _FAR_BELOW).softmax(-1)
    return (shares @ value).transpose(-2, -3).flatten(-2)


class SetAttention(nn.Module):
    """From a vector [..., D] that begins with `sets`, to their summary and then the tokens that are kept."""

    def __init__(self, sets: Sequence[SetShape], own: int, style: Attention) -> None:
        super().__init__()
        self.sets, self.own, self.style, width = tuple(sets), own, style, style.width
        self.summary_size = (1 + 2 * len(sets)) * width
        self.output_size = self.summary_size + width * sum(each.count for each in sets if each.kept)
        sides = [(own + sum(each.width + 1 for each in sets), width), (width, width)]
        sides += [(width, 3 * width), (width, 2 * width), (2 * width, width)] * style.blocks
        self.layers = nn.ModuleList(nn.Linear(*each) for each in sides)
        self.fused: Callable[[Tensor], Tensor | None] | None = None

    def forward(self, vector: Tensor) -> Tensor:
        output = None if self.fused is None else self.fused(vector)
        return self.plain(vector) if output is None else output

    def plain(self, vector: Tensor) -> Tensor:
        rows, own = split_sets(vector, self.sets)
        features, at = [], 0
        total = sum(each.shape[-1] for each in rows)
        for own_rows in rows:  # each set has columns of its own
            features.append(functional.pad(own_rows, (at, total - at - own_rows.shape[-1])))
            at += own_rows.shape[-1]
        x = functional.pad(join(features, -2), (0, 0, 1, 0))
        x = torch.cat([own[..., None, :].expand(*x.shape[:-1], -1), x], -1) if self.own else x
        present = functional.pad(join([each[..., -1] for each in rows], -1), (1, 0), value=1.0) > 0

        first, second, *blocks = self.layers
        x = second(first(x).relu())
        for project, widen, narrow in zip(blocks[::3], blocks[1::3], blocks[2::3]):
            x = x + attend(*project(x).chunk(3, -1), present[..., None, :], self.style.heads)  # type: ignore[call-arg]
            x = x + narrow(widen(functional.layer_norm(x, x.shape[-1:])).relu())

        counts = [1, *(each.count for each in self.sets)]
        (itself, *tokens), (_, *flags) = x.split(counts, -2), present[..., None].split(counts, -2)
        summary, kept = [itself[..., 0, :]], []
        for each, token, there in zip(self.sets, tokens, flags):
            zeroed, count = torch.where(there, token, 0.0), there.float().sum(-2)
            top = torch.where(there, token, _FAR_BELOW).amax(-2)
            summary += [zeroed.sum(-2) / count.clamp(min=1), torch.where(count > 0, top, 0.0)]
            kept += [zeroed.flatten(-2)] * each.kept
        return torch.cat([*summary, *kept], -1)


class MessagePassing(nn.Module):
    """In each hop, every edge sends a message to each of its ends, and a node adds up what it is sent."""

    def __init__(self, nodes: SetShape, edges: SetShape, style: Attention) -> None:
        super().__init__()
        width = self.output_size = style.width
        self.embed = _two_layers(nodes.width, width, width)
        self.messages = nn.ModuleList(
            _two_layers(2 * width + edges.width - 2, width, 2 * width) for _ in range(style.hops)
        )
        self.updates = nn.ModuleList(
            _two_layers(2 * width, width, width, nn.LayerNorm(width)) for _ in range(style.hops)
        )

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """[..., n, W] from the rows of nodes [..., n, F + 1] and of edges [..., e, G + 3]."""
        room = nodes.shape[-2]
        nodes, edges = _in_use(nodes), _in_use(edges)
        x, features, there = self.embed(nodes[..., :-1]), edges[..., :-3], edges[..., -1:]
        places = edges[..., -3:-1].long().clamp(0, nodes.shape[-2] - 1)
        ends = [places[..., k : k + 1].expand(*there.shape[:-1], x.shape[-1]) for k in range(2)]
        for message, update in zip(self.messages, self.updates):
            sent = there * message(torch.cat([*(x.gather(-2, end) for end in ends), features], -1))
            heard = torch.zeros_like(x)
            for end, half in zip(ends, sent.chunk(2, -1)):
                heard = heard.scatter_add(-2, end, half)
            x = x + update(torch.cat([x, heard], -1))
        return functional.pad(x, (0, 0, 0, room - x.shape[-2]))


def _two_layers(inputs: int, width: int, outputs: int, *norm: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), *norm, nn.ReLU(), nn.Linear(width, outputs))


def _in_use(rows: Tensor) -> Tensor:
    """Without the rows that are empty throughout. A graph's are at the end, and few sizes need few tapes."""
    if torch.compiler.is_compiling() or not rows.numel():
        return rows
    longest = int(((rows[..., -1] > 0).sum(-1).max() + 7) // 8) * 8
    return rows[..., : max(longest, 1), :]


class SetEncoder(nn.Module):
    """A vector that begins with sets, as features of a fixed size and the tokens that are kept."""

    def __init__(self, shape: InputShape) -> None:
        super().__init__()
        self.sets, style = shape.sets, shape.attention
        self._edges = {each.joins: place for place, each in enumerate(shape.sets) if each.joins}
        self.members = nn.ModuleDict()  # for sets whose entities are read by a network first
        tokens = []
        for place, each in enumerate(shape.sets):
            if each.name in self._edges:
                self.members[str(place)] = MessagePassing(each, shape.sets[self._edges[each.name]], style)
            elif each.members is not None:
                self.members[str(place)] = SetEncoder(each.members)
            if str(place) in self.members:
                each = dataclasses.replace(each, width=self.members[str(place)].output_size)  # type: ignore[arg-type]
            tokens += [each] * (each.joins is None)
        self.attention = SetAttention(tokens, shape.own, style)
        self.output_size = shape.own + self.attention.summary_size

    def forward(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """[..., output_size], and [..., kept * W]."""
        attention = self.attention
        output = attention(self._with_members_read(vector) if self.members else vector)
        summary, kept = output.split([attention.summary_size, output.shape[-1] - attention.summary_size], -1)
        own = [vector[..., -attention.own :]] if attention.own else []
        return join([*own, summary], -1), kept

    def _with_members_read(self, vector: Tensor) -> Tensor:
        (all_rows, own), pieces = split_sets(vector, self.sets), []
        for place, (each, rows) in enumerate(zip(self.sets, all_rows)):
            if each.name in self._edges:
                read = self.members[str(place)](rows, all_rows[self._edges[each.name]])
                rows = torch.cat([read, rows[..., -1:]], -1)
            elif each.members is not None:
                rows = torch.cat([self.members[str(place)](rows[..., :-1])[0], rows[..., -1:]], -1)
            pieces += [rows.flatten(-2)] * (each.joins is None)
        return torch.cat([*pieces, own], -1)


@dataclasses.dataclass(frozen=True)
class Pointer:
    """Scores a choice that picks an entity from that entity's token: score = query . token + bias.

    A head gives a query and a bias for each such set, then the other choices' scores, then the rest.
    """

    sets: tuple[SetShape, ...]
    width: int

    @classmethod
    def of(cls, shape: InputShape) -> "Pointer | None":
        sets = tuple(each for each in shape.sets if each.kept)
        return cls(sets, shape.attention.width) if sets else None

    def head_shape(self, outputs: OutputShape) -> OutputShape:
        change = sum(self.width + 1 - len(each.actions) for each in self.sets)
        return OutputShape((sum(outputs.branches) + change,), outputs.continuous)

    def __call__(self, output: Tensor, kept: Tensor) -> Tensor:
        step = self.width + 1
        *queries, rest = output.split(
            [step] * len(self.sets) + [output.shape[-1] - step * len(self.sets)], -1
        )
        tokens = kept.unflatten(-1, (-1, self.width)).split([each.count for each in self.sets], -2)
        for each, query, token in sorted(zip(self.sets, queries, tokens), key=lambda x: x[0].actions.start):
            scores = (token[..., : len(each.actions), :] * query[..., None, :-1]).sum(-1)
            scores = scores / math.sqrt(self.width) + query[..., -1:]
            rest = torch.cat([rest[..., : each.actions.start], scores, rest[..., each.actions.start :]], -1)
        return rest
