"""The stage that prices each limited cost, by a PID Lagrangian method (Stooke et al., 2020).

    error       e = (recent cost of an episode - aim) / limit,   clipped to [-1, 1]
    integral    I <- max(I + e * steps / response_steps, 0)
    multiplier  unit * (exp(max(I + damping * e, 0)) - 1)

The unit comes from the spreads of rewards and costs, and the exponential covers a price that is far from it.
"""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_marl.config import Options, option
from ding_marl.envs.episodes import unreported
from ding_marl.errors import ConfigError, suggest
from ding_marl.middleware.context import Context

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_UNIT = 0.3  # deviations of the reward, for one of the cost
_LARGEST_INTEGRAL = 6.0  # a limit that cannot be kept must not price the reward out for good
_MEMORY = 0.25  # of the recent cost, as a share of `response_steps`
_MEMORY_OF_NOISE = 2.0  # which by default is as long as from one evaluation to the next
_MARGINS = 0.05, 0.2  # the least and the most, unless one is given


class Constraint(Options):
    limit: float = option(
        ..., "A bound on the mean, over episodes, of the episode's sum of the number NAME in `info`."
    )
    margin: float | None = option(
        None,
        "Training aims below the limit by this share of it. Default: two standard errors of the recent cost, "
        "but from 5% to 20%.",
        ge=0,
        lt=1,
    )
    response_steps: int | None = option(
        None,
        "Steps in which a cost of twice the limit raises its price about threefold. Default: a fortieth of "
        "the budget.",
        ge=1,
    )
    damping: float = option(2.0, "How strongly the price follows the present error, beside the past.", ge=0)


@dataclasses.dataclass
class Multiplier:
    cost: float = 0.0  # the sum over recent episodes, which fade
    episodes: float = 0.0
    largest: float = 0.0  # recent cost so far, which is the scale of the error if the limit is 0
    integral: float = 0.0
    moments: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 5)
    cost_moments: list[float] = dataclasses.field(
        default_factory=lambda: [0.0] * 3
    )  # of episodes, which fade

    def note_steps(self, reward: np.ndarray, cost: np.ndarray) -> None:
        sums = [len(cost), *(np.power(each, k, dtype=float).sum() for each in (reward, cost) for k in (1, 2))]
        self.moments = np.add(self.moments, sums).tolist()

    def advance(self, options: Constraint, steps: int, costs: np.ndarray) -> float:
        """After `steps` in which episodes with these `costs` ended. Gives the price, in units of reward."""
        elapsed = steps / (options.response_steps or 1)
        fading = math.exp(-min(elapsed / _MEMORY, 10)) if len(costs) else 1.0
        self.cost, self.episodes = (
            fading * self.cost + float(costs.sum()),
            fading * self.episodes + len(costs),
        )
        if not self.episodes:
            return 0.0
        if len(costs):
            faded = math.exp(-elapsed / _MEMORY_OF_NOISE) * np.array(self.cost_moments)
            self.cost_moments = (faded + [np.power(costs, k, dtype=float).sum() for k in range(3)]).tolist()
        recent, aim = self.cost / self.episodes, options.limit - self.room(options)
        self.largest = max(self.largest, abs(recent))
        error = min(max((recent - aim) / (abs(options.limit) or self.largest / 10 or 1), -1), 1)
        self.integral = min(max(self.integral + elapsed * error, 0), _LARGEST_INTEGRAL)
        return self._unit() * math.expm1(max(self.integral + options.damping * error, 0))

    def room(self, options: Constraint) -> float:
        """How far below the limit training aims. A team aimed at a noisy limit often ends beyond it."""
        if options.margin is not None:
            return options.margin * abs(options.limit)
        count, total, squares = self.cost_moments
        standard_error = math.sqrt(max(squares - total**2 / count, 0)) / count if count else 0.0
        least, most = (share * abs(options.limit) for share in _MARGINS)
        return min(max(2 * standard_error, least), most)

    def _unit(self) -> float:
        mean, square = np.reshape(self.moments[1:], (2, 2)).T / self.moments[0]
        reward, cost = np.sqrt((square - mean**2).clip(0))
        return float(_UNIT * (reward or 1) / (cost or 1))


class Constraints:
    """Reads `ctx.rollout` and `ctx.episodes`, and sets `policy.multipliers` for the update that follows."""

    checkpoint_key = "Constraints"

    def __init__(self, trainer: "Trainer") -> None:
        self._options = trainer.config.constraints
        self._multipliers = {name: Multiplier() for name in self._options}

    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is None:
            return
        steps: Any = ctx.rollout.steps
        reward = steps.reward.mean(-1) if ctx.policy.own_rewards else steps.team_reward
        for name, multiplier in self._multipliers.items():
            multiplier.note_steps(reward[steps.valid], steps.info[name][steps.valid])
            costs = np.zeros(0) if ctx.episodes is None else ctx.episodes.costs(name)
            price = multiplier.advance(self._options[name], int(steps.valid.sum()), costs)
            if ctx.env_step < ctx.policy.imitates_until:  # no price moves a team that imitates
                multiplier.integral = 0.0
            ctx.policy.multipliers[name] = ctx.metrics[f"constraints/{name}/multiplier"] = price

    def state_dict(self) -> dict[str, Any]:
        return {name: dataclasses.asdict(each) for name, each in self._multipliers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._multipliers = {name: Multiplier(**state[name]) for name in self._options}


def require_reported(trainer: "Trainer") -> None:
    missing, seen = unreported(trainer.evaluation_envs, trainer.config.constraints)
    for name in missing:
        raise ConfigError(
            f"constraints.{name} limits a number that was never in `info` during random play, which held "
            f"{seen or 'no numbers'}.{suggest(name, seen)} If it is rare, report 0 on the other steps."
        )
