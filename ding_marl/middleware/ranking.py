"""What makes one evaluated team better than another, beside its return."""

import math
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any, NamedTuple

from ding_marl.envs import EnvSpec
from ding_marl.envs.runner import Episodes
from ding_marl.errors import notice, suggest
from ding_marl.middleware.context import Context
from ding_marl.runs.metrics import episode_metrics, evaluation_metrics

if TYPE_CHECKING:
    from ding_marl.training.schema import Config

_OTHER_IN_TRAINING = ("eval_kwargs", "schedule", "scenarios", "eval_scenarios")
_MOST_EPISODES = 1000


class Standing(NamedTuple):
    costs: dict[str, float]  # the mean of each limited one, or what training suggests if that is higher
    metric: float | None  # of `policy.eval.best_by`


class Ranking:
    """Teams that keep every limit come first, and the rest by how near they are. Then `best_by` decides."""

    def __init__(self, config: "Config", spec: EnvSpec) -> None:
        self._limits = {name: each.limit for name, each in config.constraints.items()}
        self._best_by, self._env, self._spec = config.policy.eval.best_by, config.env, spec
        # A random opponent cannot show which team has the fewest weaknesses.
        self._prefers_latest = config.env.others == "pool" and self._best_by is None
        self.in_use = bool(self._limits or self._best_by or self._prefers_latest)
        self.latest: float | None = None  # of a metric of training, which not every iteration has
        # The best of many scores on a few fixed episodes is lucky, and training has played many more.
        self._trains_alike = config.policy.eval.actions == "sampled" and not any(
            getattr(config.env, key) for key in _OTHER_IN_TRAINING
        )
        self.training_costs: dict[str, list[float]] = {}  # by episode, since the last evaluation
        self._told = False

    def note(self, ctx: Context) -> None:
        for name in self._limits if self._trains_alike else ():
            if ctx.episodes is not None:
                costs = [*self.training_costs.get(name, ()), *ctx.episodes.costs(name).tolist()]
                self.training_costs[name] = costs[-_MOST_EPISODES:]
        if self._best_by is not None:
            self.latest = self._training_metrics(ctx).get(self._best_by.metric, self.latest)

    def standing(self, played: Episodes, ctx: Context, metric_of_training: float | None) -> Standing:
        costs = {name: float(played.costs(name).mean()) for name in self._limits}
        if self._best_by is None:
            return Standing(costs, None)
        name, found = self._best_by.metric, evaluation_metrics(played, self._spec, True, self._env)
        names = [each for each in (name, f"eval/{name}", f"eval/info/{name}") if each in found]
        if not names and metric_of_training is None and not self._told:
            self._told, known = True, [*found, *self._training_metrics(ctx)]
            notice(
                f"policy.eval.best_by is '{name}', which this evaluation lacks.{suggest(name, known)} Until "
                f"one has it, the return chooses the best team. There are: {', '.join(known)}."
            )
        return Standing(costs, found[names[0]] if names else metric_of_training)

    def with_training_costs(self, standing: Standing) -> Standing:
        """Of the team that has just been evaluated."""
        trained, self.training_costs = self.training_costs, {}
        likely = {name: fmean(each) + pstdev(each) / math.sqrt(len(each)) for name, each in trained.items()}
        costs = {name: max(cost, likely.get(name, cost)) for name, cost in standing.costs.items()}
        return standing._replace(costs=costs)

    def order(self, standing: Standing, score: float) -> tuple[float, ...]:
        """Larger is better. `score` is the team's return."""
        metric = 0.0 if standing.metric is None else self._sign() * standing.metric
        return (
            -self._excess(standing),
            standing.metric is not None,
            metric,
            0 if self._prefers_latest else score,
        )

    def has_reached(self, stop_value: float, standing: Standing, score: float) -> bool:
        value = score if self._best_by is None else standing.metric
        return value is not None and self._sign() * (value - stop_value) >= 0 and not self._excess(standing)

    def summary(self, standing: Standing) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self._limits:
            found |= {"best_costs": standing.costs, "keeps_limits": not self._excess(standing)}
        if self._best_by is not None:
            found |= {"best_by": self._best_by.metric, "best_value": standing.metric}
        return found

    def broken_limits(self, standing: Standing) -> list[str]:
        return [
            f"{name} is {cost:.4g} (limit {self._limits[name]:.4g})"
            for name, cost in standing.costs.items()
            if cost > self._limits[name]
        ]

    def _excess(self, standing: Standing) -> float:
        limits = self._limits
        return sum(
            max(cost - limits[key], 0) / (abs(limits[key]) or 1) for key, cost in standing.costs.items()
        )

    def _sign(self) -> int:
        return -1 if self._best_by is not None and self._best_by.lower_is_better else 1

    @staticmethod
    def _training_metrics(ctx: Context) -> dict[str, Any]:
        found = {name: getattr(ctx, name) for name in ("env_step", "agent_step", "episode", "train_iter")}
        found |= ctx.metrics
        if ctx.episodes is not None:
            found |= episode_metrics("train", ctx.episodes, ctx.policy.spec, True)
        return found
