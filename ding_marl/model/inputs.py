"""From stored observations to what networks take: normalised floats, and the global state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ding_marl.data import Observed
from ding_marl.envs import EnvSpec
from ding_marl.envs.codec import Part
from ding_marl.model.shapes import InputShape
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import Standardizer


class PartsNormalizer(nn.Module):
    """Standardises each feature of a vector and each channel of an image. Pixels begin scaled to [0, 1]."""

    def __init__(self, parts: Sequence[Part], enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.parts = nn.ModuleList(
            Standardizer(
                part.shape if len(part.shape) == 1 else (part.shape[0], 1, 1),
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
                standardizer.update(part.flatten(0, mask.ndim - 1) if mask.all() else part[mask])  # type: ignore[operator]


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

    def __init__(self, spec: EnvSpec, normalize: bool, with_clock: bool) -> None:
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
