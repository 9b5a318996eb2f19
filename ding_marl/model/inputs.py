"""From stored observations to what networks take: normalised floats, and the global state."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ding_marl.data import Observed
from ding_marl.envs import EnvSpec
from ding_marl.envs.codec import Description, Part
from ding_marl.model.shapes import Attention, InputShape, SetShape
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import Standardizer

Scaling = bool | Literal["pooled"]


class PartsNormalizer(nn.Module):
    """Standardises each feature of a vector and each channel of an image. Pixels begin scaled to [0, 1].

    If it is "pooled", all the features of a vector share their statistics.
    """

    def __init__(self, parts: Sequence[Part], enabled: Scaling) -> None:
        super().__init__()
        self.enabled, self.features = enabled, parts[0].shape[0]
        self.parts = nn.ModuleList(
            Standardizer(
                (part.shape[0], 1, 1) if part.shape[1:] else (1,) if enabled == "pooled" else part.shape,
                1 / 255 if part.dtype == "uint8" else 1.0,
                10.0 if enabled else None,
            )
            for part in parts
        )

    def forward(self, parts: Sequence[Tensor]) -> list[Tensor]:
        return [
            normalize(part) if self.enabled or part.dtype == torch.uint8 else part
            for normalize, part in zip(self.parts, parts)
        ]

    def update(self, parts: Sequence[Tensor], mask: Tensor) -> None:
        """Include the rows where `mask`, over the leading axes, holds."""
        if self.enabled:
            for standardizer, part in zip(self.parts, parts):
                rows = part.flatten(0, mask.ndim - 1) if mask.all() else part[mask]
                is_pooled = self.enabled == "pooled" and rows.ndim == 2
                standardizer.update(rows.reshape(-1, 1) if is_pooled else rows)  # type: ignore[operator]


class EntityNormalizer(PartsNormalizer):
    """Lays a vector out as `InputShape.of` describes. All the entities of a set share its statistics."""

    def __init__(self, parts: Sequence[Part], entities: Sequence[Description], enabled: Scaling) -> None:
        spans = sorted((start, start + each["count"] * w) for each in entities for start, w in each["blocks"])
        edges = [0, *(edge for span in spans for edge in span), parts[0].shape[0]]
        own = [slice(a, b) for a, b in zip(edges[::2], edges[1::2]) if a < b]
        super().__init__(
            [Part((sum(each.stop - each.start for each in own),), "float32"), *parts[1:]], enabled
        )
        self.own, self.entities = own, entities
        self.sets: Any = nn.ModuleList(  # the places of an edge's nodes stay as they are
            Standardizer((each.width - 2 * bool(each.joins),), 1.0, 10.0 if enabled else None)
            for each in map(SetShape.of, entities)
        )

    def forward(self, parts: Sequence[Tensor]) -> list[Tensor]:
        vector, pieces, counts = parts[0], [], []
        for found, standardizer in zip(self.entities, self.sets):
            rows, present = self.rows_of(vector, found)
            features, size = rows, len(standardizer.shift)
            if self.enabled:
                features = standardizer(rows[..., :size])
                features = torch.cat([features, rows[..., size:]], -1) if "joins" in found else features
            features = nn.functional.pad(features, (0, 1), value=1.0)
            pieces.append((features if present is None else torch.where(present, features, 0.0)).flatten(-2))
            if "present" in found and present is not None:
                counts.append(present.float().sum(-2).log1p())
        own, *images = super().forward([self._own_of(vector), *parts[1:]])
        return [torch.cat([*pieces, *[own] * bool(self.own), *counts], -1), *images]

    def update(self, parts: Sequence[Tensor], mask: Tensor) -> None:
        super().update([self._own_of(parts[0]), *parts[1:]], mask)
        for found, standardizer in zip(self.entities, self.sets) if self.enabled else ():
            rows, present = self.rows_of(parts[0][mask], found)
            rows = rows.flatten(0, 1) if present is None else rows[present[..., 0]]
            standardizer.update(rows[:, : len(standardizer.shift)])

    @staticmethod
    def rows_of(vector: Tensor, found: Description) -> tuple[Tensor, Tensor | None]:
        """A set's rows [..., count, width], and which are present [..., count, 1] unless all always are."""
        if not (count := found["count"]):
            rows = vector.new_zeros(*vector.shape[:-1], 1, SetShape.of(found).width)
            return rows, rows[..., :1] > 0
        blocks = [vector[..., at : at + count * w].unflatten(-1, (count, w)) for at, w in found["blocks"]]
        rows, column = join(blocks, -1), found.get("present")
        return rows, None if column is None else rows[..., column : column + 1] != found["absent"]

    def _own_of(self, vector: Tensor) -> Tensor:
        return join([vector[..., span] for span in self.own or [slice(0)]], -1)


def normalizer_for(
    parts: Sequence[Part], entities: Sequence[Description], enabled: Scaling
) -> PartsNormalizer:
    return EntityNormalizer(parts, entities, enabled) if entities else PartsNormalizer(parts, enabled)


class Clock(nn.Module):
    """Appends the episode's clock to a vector, for a task that really ends at a fixed step."""

    def __init__(self, enabled: bool) -> None:
        super().__init__()
        self.size = int(enabled)
        self.standardizer = Standardizer((1,))

    def forward(self, parts: list[Tensor], clock: Tensor) -> list[Tensor]:
        """`parts` are [T, B, n, ...] and `clock` is [T, B]."""
        if not self.size:
            return parts
        time = self.standardizer(clock[..., None, None]).expand(*parts[0].shape[:-1], 1)
        return [torch.cat([parts[0], time], -1), *parts[1:]]

    def update(self, clock: Tensor, valid: Tensor) -> None:
        if self.size:
            self.standardizer.update(clock[valid][:, None])


class GlobalState(nn.Module):
    """What critics and mixers see: the environment's state, or else every living agent's observation."""

    def __init__(self, spec: EnvSpec, normalize: Scaling, with_clock: bool) -> None:
        super().__init__()
        self._spec = spec
        self.clock = Clock(with_clock)
        self.normalizer = PartsNormalizer(spec.state.parts, normalize) if spec.state else None
        if spec.state:
            shape = InputShape.of(spec.state.parts)
        else:
            shapes = [(group.size, InputShape.of(group.observation.parts)) for group in spec.groups]
            images = tuple((size * image[0], *image[1:]) for size, each in shapes for image in each.images)
            shape = InputShape(sum(size * each.vector for size, each in shapes), images)
        self.shape = shape.widened(self.clock.size + spec.turn_based * spec.agent_num)

    def forward(self, observed: Observed, obs: list[list[Tensor]]) -> list[Tensor]:
        """The state's parts [T, B, 1, ...]. `obs` is `observed.obs`, normalised."""
        if self.normalizer is not None:
            vector, *images = self.normalizer(observed.state)
        else:
            groups = []
            for group, parts in zip(self._spec.groups, obs):
                alive = observed.alive[:, :, group.span]
                if not alive.all():
                    parts = [
                        torch.where(alive.view(*alive.shape, *[1] * (part.ndim - 3)), part, 0.0)
                        for part in parts
                    ]
                groups.append([part.flatten(2, 3) for part in parts])
            vector = join([parts[0] for parts in groups], -1)
            images = [image for parts in groups for image in parts[1:]]
        if self._spec.turn_based:
            vector = torch.cat([vector, observed.acts.float()], -1)
        return self.clock([part[:, :, None] for part in (vector, *images)], observed.clock)

    def update(self, observed: Observed, valid: Tensor) -> None:
        self.clock.update(observed.clock, valid)
        if self.normalizer is not None:
            self.normalizer.update(observed.state, valid)


class TeamAsSet(GlobalState):
    """The state as sets: the living agents of each group, then any sets of the environment's state.

    Beside such a state an agent is its own features. With none, it is all that it observes.
    """

    def __init__(self, spec: EnvSpec, normalize: Scaling, with_clock: bool, attention: Attention) -> None:
        nn.Module.__init__(self)
        self._spec, self.clock, self.normalizer = spec, Clock(with_clock), None
        shape, sets = InputShape(0, attention=attention), []
        if spec.state and spec.state_entities:
            self.normalizer = EntityNormalizer(spec.state.parts, spec.state_entities, normalize)
            shape = InputShape.of(spec.state.parts, spec.state_entities, attention)
        images = list(shape.images)
        for number, group in enumerate(spec.groups):
            seen = InputShape.of(group.observation.parts, group.entities, attention).without_actions()
            if self.normalizer is None:
                images += [(group.size * image[0], *image[1:]) for image in seen.images]
            else:
                seen = InputShape(seen.own)
            seen = dataclasses.replace(seen, images=()).widened(spec.turn_based)
            sets.append(
                SetShape(f"group {number}", group.size, seen.vector, members=seen if seen.sets else None)
            )
        vector = sum(each.size for each in sets) + shape.vector + 1 + self.clock.size
        self.shape = InputShape(vector, tuple(images), (*sets, *shape.sets), attention)

    def forward(self, observed: Observed, obs: list[list[Tensor]]) -> list[Tensor]:
        vector, *images = [None] if self.normalizer is None else self.normalizer(observed.state)
        pieces, alive = [], observed.alive[..., None]
        for group, each, (seen, *pictures) in zip(self._spec.groups, self.shape.sets, obs):
            flags = [observed.acts[:, :, group.span, None]] * self._spec.turn_based + [
                alive[:, :, group.span]
            ]
            features = seen[..., seen.shape[-1] - each.width + self._spec.turn_based :]
            pieces.append(torch.cat([features, *(flag.float() for flag in flags)], -1).flatten(2))
            if vector is None:
                images += [
                    torch.where(flags[-1][..., None, None], each, 0.0).flatten(2, 3) for each in pictures
                ]
        pieces += [*([] if vector is None else [vector]), alive.float().mean(2)]
        return self.clock([part[:, :, None] for part in (torch.cat(pieces, -1), *images)], observed.clock)

    def with_agents_kept(self) -> InputShape:
        """For a mixer, which weighs each agent by its token. It reads observations with no blocks, which
        would double the cost of an update.
        """
        sets = list(self.shape.sets)
        for place, each in enumerate(sets[: len(self._spec.groups)]):
            style = dataclasses.replace(self.shape.attention, blocks=0)
            members = each.members and dataclasses.replace(each.members, attention=style)
            sets[place] = dataclasses.replace(each, kept=True, members=members)
        return dataclasses.replace(self.shape, sets=tuple(sets))
