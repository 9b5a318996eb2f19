"""Which reward a policy learns from, and on what scale."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data import Batch, Steps
from ding_marl.errors import notice
from ding_marl.rl.normalizers import Standardizer

_UNDECIDED = 1e-30  # an offset that is as good as none, until rewards vary
_DWARFS = 30  # times the rewards' deviation


class Signal(NamedTuple):
    """Each is [T, B, K]: a column for each agent, or one for the team."""

    reward: Tensor
    terminated: Tensor
    truncated: Tensor


class Rewards(nn.Module):
    """Selects the team's or each agent's reward, and takes away an offset that would drown it.

    With rewards of -10,000 plus or minus 1, a value depends far more on the steps left than on any
    action. Taking a constant from every reward leaves the best policy as it is so long as nobody can
    change how many steps there are; the first sign that somebody can puts the offset back.
    """

    offset: Tensor
    horizon: Tensor

    def __init__(self, agent_num: int, per_agent: bool, centre: bool, standardize: bool = False) -> None:
        super().__init__()
        self.per_agent, self.centre = per_agent, centre and not standardize
        self.width = agent_num if per_agent else 1
        self.standardizer = Standardizer((self.width,), limit=None) if standardize else None
        # NaN: not yet known
        self.register_buffer("offset", torch.full((self.width,), torch.nan if self.centre else 0.0))
        # the one length of all episodes so far; -1 for endless
        self.register_buffer("horizon", torch.tensor(0))

    def forward(self, steps: Steps) -> Signal:
        signal = self._select(steps)
        reward = (
            signal.reward - self.offset.nan_to_num()
            if self.standardizer is None
            else self.standardizer(signal.reward)
        )
        return signal._replace(reward=reward)

    def update(self, rollout: Batch) -> None:
        if self.standardizer is None and not self.offset.any():
            return
        steps, observed = rollout.steps, rollout.observed
        reward, terminated, truncated = (each[steps.valid] for each in self._select(steps))
        if self.standardizer is not None:
            self.standardizer.update(reward)
            return
        undecided = self.offset.isnan() | (self.offset == _UNDECIDED)
        if first := bool(undecided.any()):
            mean, deviation = reward.double().mean(0), reward.double().std(0, correction=0)
            found = torch.where(mean.abs() > _DWARFS * deviation, mean, 0.0)
            # Until a reward differs, there is nothing to compare the mean with.
            found = torch.where((deviation == 0) & (mean != 0), _UNDECIDED, found)
            self.offset.copy_(torch.where(undecided, found, self.offset))
        lengths = (observed.clock[:-1][steps.valid] + 1)[terminated.any(-1)].tolist()
        horizons = {*lengths, *([-1] if truncated.any() else []), int(self.horizon)} - {0}
        self.horizon.fill_(max(horizons, default=0))
        if len(horizons) > 1 or not observed.acts[:-1][steps.valid].all():
            if self.offset.any() and not first:
                notice(
                    "Episodes differ in length, so the rewards' common offset matters and is no longer "
                    "taken away."
                )
            self.offset.zero_()

    def _select(self, steps: Steps) -> Signal:
        if self.per_agent:
            return Signal(steps.reward, steps.terminated, steps.truncated)
        return Signal(
            steps.team_reward[..., None], steps.team_terminated[..., None], steps.team_truncated[..., None]
        )
