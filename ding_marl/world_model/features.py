"""What real steps show about each observed feature, and so how it is predicted.

fixed     it never changes within an episode, and is carried over
repeated  it always equals an earlier feature, and is copied from that
binary    0 or 1: a Bernoulli variable, or with its one-hot neighbours a categorical one
other     its change is Gaussian, and the result is rounded if only whole numbers were seen
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ding_marl.rl.normalizers import Standardizer
from ding_marl.world_model.base import RealSteps
from ding_marl.world_model.layout import Layout

_LOG_SIGMA_BOUNDS = (-4.5, 1.0)  # in deviations of the feature's change
_MARGIN = 0.1  # of a feature's range, by which imagination may pass it


class Features(nn.Module):
    """Like agents share their statistics, as they share their networks. Buffers are [F]."""

    owners: Tensor
    source: Tensor
    changes: Tensor
    whole: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._blocks, self._one_hots = layout.blocks, layout.one_hots()
        self.values, self.steps = (
            nn.ModuleList(Standardizer(block.shape[1:]) for block in layout.blocks) for _ in range(2)
        )
        size, rows = (layout.size,), [row for block in layout.blocks for row in block]
        owners = [place for place, row in enumerate(rows) for _ in row]  # an agent, or N for the state
        self.register_buffer("owners", torch.tensor(owners), persistent=False)
        self.register_buffer("source", torch.zeros(size, dtype=torch.long))  # the first that always equals it
        self.register_buffer("changes", torch.zeros(size, dtype=torch.bool))
        self.register_buffer("whole", torch.ones(size, dtype=torch.bool))
        self.register_buffer("low", torch.full(size, torch.inf))
        self.register_buffer("high", torch.full(size, -torch.inf))

    @property
    def predicted(self) -> Tensor:
        return self.changes & (self.source == torch.arange(len(self.source), device=self.source.device))

    @property
    def binary(self) -> Tensor:
        return self.whole & (self.low >= 0) & (self.high <= 1)

    def update(self, steps: RealSteps) -> None:
        seen, next_seen, counted = steps.before.seen, steps.next_seen, self.counted(steps)
        both, change = torch.cat([seen, next_seen]), next_seen - seen
        self.changes |= ((change != 0) & counted).any(0)
        self.whole &= (both == both.round()).all(0)
        self.low, self.high = self.low.minimum(both.amin(0)), self.high.maximum(both.amax(0))
        first: dict[tuple[int, bytes], int] = {}
        keys = zip(self.source.tolist(), (column.tobytes() for column in both.T.cpu().numpy()))
        self.source.copy_(torch.tensor([first.setdefault(key, place) for place, key in enumerate(keys)]))
        for block, values, changes in zip(self._blocks, self.values, self.steps):
            if block.size:
                present = counted[:, block[:, 0]]
                values.update(seen[:, block][present])  # type: ignore[operator]
                changes.update(change[:, block][present])  # type: ignore[operator]

    def standardized(self, seen: Tensor) -> Tensor:
        shift, scale = (self._by_column(self.values, name) for name in ("shift", "scale"))
        # A rare 1 must not become a huge input.
        return ((seen - shift) * torch.where(self.binary, 2.0, scale)).clamp_(-10, 10)

    def change(self, seen: Tensor, next_seen: Tensor) -> Tensor:
        return (next_seen - seen) * torch.where(self.binary, 1.0, self._by_column(self.steps, "scale"))

    def error(self, output: Tensor, seen: Tensor, next_seen: Tensor, columns: Tensor) -> Tensor:
        """[E, R, C] the negative log-likelihood of `next_seen` under `output` [E, R, C, 2] for `columns`.

        A Gaussian's is weighted by its deviation, or the features that are already known best would
        get all of the gradient (Seitzer et al., 2022).
        """
        mean, log_sigma = _mean_and_log_sigma(output)
        distance = (mean - self.change(seen, next_seen)[:, columns]) * torch.exp(-log_sigma)
        error = (0.5 * distance.square() + log_sigma) * log_sigma.detach().exp()
        if not (binary := self.binary[columns]).any():
            return error
        target = next_seen[:, columns].expand_as(mean)
        return torch.where(binary, functional.softplus(2 * mean) - 2 * mean * target, error)

    def expected(self, output: Tensor, columns: Tensor) -> Tensor:
        """[E, R, C] in the units of `change`, up to a constant."""
        return torch.where(self.binary[columns], (2 * output[..., 0]).sigmoid(), output[..., 0])

    def draw(self, output: Tensor, seen: Tensor, columns: Tensor, rng: np.random.Generator) -> Tensor:
        """[R, F] from `output` [R, C, 2] for `columns`, which are those that are `predicted`."""
        mean, log_sigma = _mean_and_log_sigma(output)
        noise = seen.new_tensor(rng.standard_normal(mean.shape, np.float32))
        drawn = seen.clone()
        drawn[:, columns] += (mean + log_sigma.exp() * noise) / self._by_column(self.steps, "scale")[columns]
        if self.whole[columns].any():
            chance = seen.clone()
            chance[:, columns] = (2 * mean).sigmoid()
            uniform = seen.new_tensor(rng.random(seen.shape, np.float32))
            drawn = torch.where(self.binary, uniform < chance, torch.where(self.whole, drawn.round(), drawn))
            for block in self._one_hots:  # the winner of a race of exponential times is a categorical draw
                winner = (
                    chance[:, self.source[block]] / -(1 - uniform[:, block]).log().clamp(max=-1e-9)
                ).argmax(-1)
                drawn[:, block] = functional.one_hot(winner, block.shape[1]).float()
        margin = torch.where(self.whole, 0.0, _MARGIN * (self.high - self.low))
        return drawn.clamp(self.low - margin, self.high + margin)[:, self.source]

    def counted(self, steps: RealSteps) -> Tensor:
        """[R, F] the features of agents that are present before and after each step."""
        stays = steps.before.alive & ~steps.terminated
        return torch.cat([stays, stays.any(1, keepdim=True)], 1)[:, self.owners]

    def _by_column(self, statistics: nn.ModuleList, name: str) -> Tensor:
        return torch.cat([getattr(each, name).repeat(len(b)) for each, b in zip(statistics, self._blocks)])


def _mean_and_log_sigma(output: Tensor) -> tuple[Tensor, Tensor]:
    low, high = _LOG_SIGMA_BOUNDS
    return output[..., 0], low + (high - low) * (output[..., 1] + 1).sigmoid()
