"""Keeping a learner sound when a reward is a glitch, or when a task changes its units."""

from typing import Any

import numpy as np
import torch

from ding_marl.data import Batch
from ding_marl.errors import notice
from ding_marl.policy import Policy
from ding_marl.policy.parts.rewards import Rewards
from ding_marl.rl.normalizers import Standardizer, ValueNormalizer
from ding_marl.rl.reward_range import RewardHistory, RewardRange

_PERIOD_STEPS, _PERIOD_EPISODES = 500, 8


class ScaleWatch:
    """Scales are judged by periods that span whole episodes, since an episode's phases may differ widely."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        modules = list(policy.modules.modules())
        self._inputs = [each for each in modules if isinstance(each, Standardizer) and each.limit is not None]
        self._of_rewards = [
            each
            for each in modules
            if isinstance(each, Rewards | ValueNormalizer | Standardizer) and each not in self._inputs
        ]
        self._period = np.zeros(4, np.int64)  # its steps, episodes, steps of one copy, and oldest episode
        self._forget_rewards()

    def before_updates(self, rollout: Batch, env_step: int) -> bool:
        """Take note of a rollout of NumPy arrays. Gives whether earlier experience is now out of date."""
        steps = rollout.steps
        if not (count := np.count_nonzero(steps.valid)):
            return False
        valid = ... if count == steps.valid.size else steps.valid
        self._period[:3] += np.array([count, np.count_nonzero(steps.done[valid]), len(steps.valid)])
        self._period[3] = max(self._period[3], rollout.observed.clock[:-1][valid].max() + 1)
        paid = {name: getattr(steps, name)[valid].reshape(count, -1) for name in self._ranges}
        read = "reward" if self._policy.own_rewards else "team_reward"
        judged, known = self._ranges[read], self._ranges[read].outlier
        unlimited = np.isinf(judged.limits[0])
        for name, each in self._ranges.items():
            each.update(paid[name])
        self._history.update(paid[read])
        if self._period_is_over() and self._history.close_period(judged.limits):
            notice(
                f"By step {env_step:,} the rewards have changed their scale. Their statistics start afresh"
                f"{', and so does the replay' if self._policy.off_policy else ''}."
            )
            self._forget_rewards()
            self._restart_statistics()
            return True
        if (outlier := judged.outlier) not in (None, known):
            notice(
                f"By step {env_step:,} a reward of {outlier:,.6g} was paid, far outside all others. It is "
                f"learned from as {np.clip(outlier or 0, *judged.limits):,.6g} until one like it comes again."
            )
            if unlimited:  # it may have been counted in full
                self._restart_statistics()
        return False

    def limit(self, batch: Batch) -> Batch:
        """A batch of tensors, with its rewards inside their limits."""
        limited = {
            name: getattr(batch.steps, name).clamp(*each.limits)
            for name, each in self._ranges.items()
            if each.outlier is not None
        }
        return batch._replace(steps=batch.steps._replace(**limited)) if limited else batch

    def after_updates(self, env_step: int) -> bool:
        """Gives whether earlier experience is now out of date."""
        if not self._period_is_over():
            return False
        self._period[:] = 0
        varied = sum(int((each.recent[4] > each.recent[3]).sum()) for each in self._inputs)
        shrunk = sum(int(each.follow_scale().sum()) for each in self._inputs)
        if shrunk:
            outdated = ", and so does the replay" * (2 * shrunk > varied and self._policy.off_policy)
            notice(
                f"By step {env_step:,}, {shrunk:,} of the {varied:,} inputs that vary have come to do so far "
                f"less than before. Their statistics start afresh{outdated}."
            )
        return 2 * shrunk > varied

    def state_dict(self) -> dict[str, Any]:
        return {
            "period": self._period,
            "peaks": [each.peaks for each in self._ranges.values()],
            "history": self._history.state_dict(),
            "inputs": [each.recent for each in self._inputs],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._period = state["period"].copy()
        self._history.load_state_dict(state["history"])
        for each, peaks in zip(self._ranges.values(), state["peaks"], strict=True):
            each.peaks = peaks.copy()
        for standardizer, recent in zip(self._inputs, state["inputs"], strict=True):
            standardizer.recent.copy_(torch.as_tensor(recent))

    def _period_is_over(self) -> bool:
        steps, episodes, length, oldest = self._period
        return bool(steps >= _PERIOD_STEPS and episodes >= _PERIOD_EPISODES and length >= oldest)

    def _forget_rewards(self) -> None:
        self._ranges = {"reward": RewardRange(), "team_reward": RewardRange()}
        self._history = RewardHistory()

    def _restart_statistics(self) -> None:
        for statistics in self._of_rewards:
            statistics.restart()
