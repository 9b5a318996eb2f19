"""The stage that scores the greedy team."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_marl.envs.episodes import play_episodes
from ding_marl.envs.options import EVALUATION_EPISODES
from ding_marl.envs.runner import Episodes
from ding_marl.errors import EnvError, notice
from ding_marl.middleware.context import Context
from ding_marl.middleware.evaluation_budget import EvaluationBudget, EvaluationRecord
from ding_marl.policy.acting import NetworkPlayer

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

# Keeps the episodes that choose "best" apart from those that `evaluate` scores by default.
EVAL_SEED_OFFSET = 1_000_000
_SHORTEST_CUT = 1000


class Evaluator:
    """Writes `ctx.evaluation` and the last and best returns, and stops the run at `stop_value`."""

    checkpoint_key = "Evaluator"

    def __init__(self, trainer: "Trainer") -> None:
        config = trainer.config
        self._runner, self._options = trainer.evaluation_envs, config.env
        self._every_steps, self._seed = config.policy.eval.every_steps, EVAL_SEED_OFFSET + config.seed
        self._longest = 0  # of the training episodes
        share, episodes = config.policy.eval.share, config.env.n_evaluator_episode
        self._budget = EvaluationBudget(share, config.max_env_step, episodes) if share else None
        self._best_returns: list[float] = []  # kept only under a budget, where their number varies
        self._stages, self._called, self._warned = trainer.stages, False, False

    def __call__(self, ctx: Context) -> None:
        self._called, budget = True, self._budget
        if ctx.episodes is not None:
            self._longest = max(self._longest, int(ctx.episodes.lengths.max()))
            if budget is not None:
                budget.record.training_length = float(ctx.episodes.lengths.mean())
        due = self._every_steps and ctx.passed_multiple_of(self._every_steps)
        if due and (budget is None or budget.allows(ctx.env_step)):
            self._evaluate(ctx)

    def finish(self, ctx: Context) -> None:
        # A replacement that never calls this stage keeps its own scores.
        in_use = self._called or any(stage is self for _, stage in self._stages)
        if in_use and not ctx.interrupted and ctx.last_eval_step != ctx.env_step:
            self._evaluate(ctx)

    def state_dict(self) -> dict[str, Any]:
        if self._budget is None:
            return {"longest": self._longest}
        record = dataclasses.asdict(self._budget.record)
        return {"longest": self._longest, "record": record, "best_returns": self._best_returns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._longest = state["longest"]
        if self._budget is not None and "record" in state:  # the share may have been set since
            self._budget.record = EvaluationRecord(**state["record"])
            self._best_returns = state["best_returns"]

    def _evaluate(self, ctx: Context) -> None:
        runner, options, spec = self._runner, self._options, self._runner.env.spec
        if options.time_limit is None:  # a greedy team can go round in circles for ever
            declared = (spec.time_limit or 0) * (
                len(spec.description["env_agents"]) if spec.turn_based else 1
            )
            runner.time_limit = max(_SHORTEST_CUT, 2 * self._longest, 2 * declared)
        player = NetworkPlayer(ctx.policy.acting, runner.env.num_envs)
        try:
            ctx.evaluation = played = self._play(player)
        except EnvError as error:
            raise EnvError(
                f"{error}\nThe run was evaluating at step {ctx.env_step:,}; its last checkpoint is intact."
            ) from error.__cause__
        if options.time_limit is None and runner.cut_short and not self._warned:
            notice(
                f"Evaluation episodes had not ended after {runner.time_limit:,} steps and were cut. "
                "Set env.time_limit to choose."
            )
            self._warned = True

        # In a zero-sum game the team's return is rounding noise. Counted as a tie, "best" is the latest.
        zero_sum = (np.abs(played.returns) <= 1e-5 * np.abs(played.agent_returns).sum(1)).all()
        ctx.last_eval_return = 0.0 if zero_sum else float(played.returns.mean())
        ctx.last_eval_step = ctx.env_step
        if (shared := min(len(self._best_returns), len(played.returns))) and not zero_sum:
            # Episode i is the same in every evaluation, so two teams are compared on those that both played.
            better = played.returns[:shared].mean() >= np.mean(self._best_returns[:shared])
        else:
            better = ctx.best_eval_return is None or ctx.last_eval_return >= ctx.best_eval_return
        if better:
            ctx.best_eval_return, ctx.best_eval_step = ctx.last_eval_return, ctx.env_step
            self._best_returns = [] if self._budget is None else played.returns.tolist()
        if options.stop_value is not None and ctx.last_eval_return >= options.stop_value:
            ctx.stop("stop_value")

    def _play(self, player: NetworkPlayer) -> Episodes:
        runner, budget = self._runner, self._budget
        if budget is None:
            return play_episodes(
                runner, player, self._options.n_evaluator_episode or EVALUATION_EPISODES, self._seed
            )
        parts = []
        if not budget.record.evaluation_length:  # a greedy team's episodes can be far longer than training's
            parts.append(play_episodes(runner, player, 1, self._seed))
            budget.record.evaluation_length = float(parts[0].lengths[0])
        if (episodes := budget.episodes()) > len(parts):
            parts.append(play_episodes(runner, player, episodes, self._seed, first=len(parts)))
        played = Episodes.join(parts)
        budget.record.steps += int(played.lengths.sum())
        budget.record.evaluation_length = float(played.lengths.mean())
        return played
