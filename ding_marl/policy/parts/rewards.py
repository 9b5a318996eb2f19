"""Which reward a policy learns from, and on what scale."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data import Batch, Steps
from ding_marl.errors import notice
from ding_marl.rl.normalizers import Standardizer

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

    offset: Tensor  # [K]
    undecided: Tensor  # [K] rewards have not yet varied, so nothing says whether their mean drowns them
    length: Tensor  # of the longest episode that has really ended
    truncated: Tensor  # whether any was cut short

    def __init__(self, agent_num: int, per_agent: bool, centre: bool, standardize: bool = False) -> None:
        super().__init__()
        self.per_agent, self.centre = per_agent, centre and not standardize
        self.width = agent_num if per_agent else 1
        self.standardizer = Standardizer((self.width,), limit=None) if standardize else None
        self.register_buffer("offset", torch.zeros(self.width))
        self.register_buffer("undecided", torch.full((self.width,), self.centre))
        self.register_buffer("length", torch.tensor(0))
        self.register_buffer("truncated", torch.tensor(False))

    def forward(self, steps: Steps) -> Signal:
        signal = self._select(steps)
        reward = (
            signal.reward - self.offset if self.standardizer is None else self.standardizer(signal.reward)
        )
        return signal._replace(reward=reward)

    def update(self, rollout: Batch) -> None:
        deciding, in_use = bool(self.undecided.any()), bool(self.offset.any())
        if self.standardizer is None and not (deciding or in_use):
            return
        steps, observed = rollout.steps, rollout.observed
        reward, terminated, truncated = (each[steps.valid] for each in self._select(steps))
        if self.standardizer is not None:
            self.standardizer.update(reward)
            return
        if deciding:
            mean, deviation = reward.double().mean(0), reward.double().std(0, correction=0)
            drowns = (mean.abs() > _DWARFS * deviation) & (deviation > 0)
            self.offset.copy_(torch.where(self.undecided & drowns, mean, self.offset))
            self.undecided &= (deviation == 0) & (mean != 0)
        ended = (observed.clock[:-1][steps.valid] + 1)[terminated.any(-1)]
        lengths = {*ended.tolist(), int(self.length)} - {0}
        self.length.fill_(max(lengths, default=0))
        self.truncated |= truncated.any()
        if len(lengths) + int(self.truncated) > 1 or not observed.acts[:-1][steps.valid].all():
            if in_use:
                notice(
                    "Episodes differ in length, so the rewards' common offset matters and is no longer "
                    "taken away."
                )
            self.offset.zero_()
            self.undecided.zero_()

    def restart(self) -> None:
        """Decide the offset again."""
        self.offset.zero_()
        self.undecided.fill_(self.centre)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """0.1.0 saved an undecided offset as NaN or 1e-30, and truncation as a `horizon` of -1."""
        if (horizon := state.pop(f"{prefix}horizon", None)) is not None:
            offset = state[f"{prefix}offset"]
            state[f"{prefix}undecided"] = undecided = offset.isnan() | (offset == 1e-30)
            state[f"{prefix}offset"] = offset.masked_fill(undecided, 0)
            state[f"{prefix}length"], state[f"{prefix}truncated"] = horizon.clamp(min=0), horizon < 0
        super()._load_from_state_dict(state, prefix, *rest)

    def _select(self, steps: Steps) -> Signal:
        if self.per_agent:
            return Signal(steps.reward, steps.terminated, steps.truncated)
        return Signal(
            steps.team_reward[..., None], steps.team_terminated[..., None], steps.team_truncated[..., None]
        )
