"""The stage that scores the team."""

import contextlib
import dataclasses
import functools
import math
import random
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ding_marl.envs.episodes import play_scenarios
from ding_marl.envs.options import EVALUATION_EPISODES
from ding_marl.envs.runner import Episodes, sum_to_zero
from ding_marl.envs.variants import evaluated_variants
from ding_marl.errors import EnvError, notice
from ding_marl.middleware.context import Context
from ding_marl.middleware.evaluation_budget import SHORTEST_CUT, EvaluationBudget, EvaluationRecord
from ding_marl.middleware.fresh_episodes import fresh_leads, pairs_to_play
from ding_marl.middleware.ranking import Ranking, Standing
from ding_marl.middleware.sampling_check import FEWEST_EPISODES, SamplingCheck
from ding_marl.policy.acting import NetworkPlayer, SamplingPlayer
from ding_marl.policy.base import Policy, load_weights
from ding_marl.runs.diagnosis import judges_evaluations
from ding_marl.runs.gains import is_clear

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

# Keeps the episodes that choose "best" apart from those that `evaluate` scores by default.
EVAL_SEED_OFFSET = 1_000_000
_WHOLE_EPISODES = (
    "That keeps evaluation to its share of the steps. `ding-marl eval` plays whole episodes, and so does a "
    "run with a larger policy.eval.share or a shorter env.time_limit."
)


class Evaluator:
    """Writes `ctx.evaluation` and the last and best returns, and stops the run at `stop_value`."""

    checkpoint_key = "Evaluator"

    def __init__(self, trainer: "Trainer") -> None:
        config = trainer.config
        self._runner, self._options = trainer.evaluation_envs, config.env
        self._every_steps, self._seed = config.policy.eval.every_steps, EVAL_SEED_OFFSET + config.seed
        self._longest = 0  # of the training episodes
        share, episodes = config.policy.eval.share, config.env.n_evaluator_episode
        self._variants = evaluated_variants(config.env)
        plays = 2 if config.policy.eval.actions == "better" else 1
        self._budget = (
            EvaluationBudget(share, config.max_env_step, episodes, len(self._variants), plays)
            if share
            else None
        )
        self._ranking = Ranking(config, trainer.evaluation_network.spec)
        self._best_standing: Standing | None = None  # kept only if more than the return ranks teams
        self._best_returns: list[float] = []  # kept only under a budget, where their number varies
        self._best_cut: int | None = None  # the length at which the best team's episodes were cut, if any was
        self._trainer, self._called, self._warned = trainer, False, False
        self._sampling = SamplingCheck() if config.policy.eval.actions == "better" else None
        self._resumed = False  # and not evaluated since

    def __call__(self, ctx: Context) -> None:
        self._called, budget = True, self._budget
        self._ranking.note(ctx)
        if ctx.episodes is not None:
            self._longest = max(self._longest, int(ctx.episodes.lengths.max()))
            if budget is not None:
                budget.record.training_length = float(ctx.episodes.lengths.mean())
            if self._sampling is not None:
                self._sampling.note_training(ctx.episodes)
        due = self._every_steps and ctx.passed_multiple_of(self._every_steps)
        if due and (budget is None or budget.allows(ctx.env_step, self._cut())):
            self._evaluate(ctx)

    def finish(self, ctx: Context) -> None:
        # A replacement that never calls this stage keeps its own scores.
        in_use = self._called or any(stage is self for _, stage in self._trainer.stages)
        if in_use and not ctx.interrupted and ctx.last_eval_step != ctx.env_step:
            self._evaluate(ctx)
        if in_use and not ctx.interrupted:
            self._settle_doubt(ctx)
        if self._best_standing and (broken := self._ranking.broken_limits(self._best_standing)):
            notice(
                f'No evaluated team kept the limits. "Best" is the nearest, whose {" and ".join(broken)}. '
                "Train for longer, or check that the limits can be kept."
            )

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"longest": self._longest}
        if self._best_cut is not None:
            state["best_cut"] = self._best_cut
        if self._budget is not None:
            state |= {"record": dataclasses.asdict(self._budget.record), "best_returns": self._best_returns}
        if self._sampling is not None:
            state["sampling"] = dataclasses.asdict(self._sampling)
        if self._ranking.in_use:
            state |= {"standing": self._best_standing, "latest_metric": self._ranking.latest}
            state["training_costs"] = self._ranking.training_costs
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._longest, self._best_cut, self._resumed = state["longest"], state.get("best_cut"), True
        self._best_standing = Standing(*state["standing"]) if state.get("standing") else None
        self._ranking.latest = state.get("latest_metric")
        self._ranking.training_costs = state.get("training_costs", {})
        if self._sampling is not None:
            self._sampling = SamplingCheck(**state["sampling"])
        if self._budget is not None and "record" in state:  # the share may have been set since
            self._budget.record = EvaluationRecord(**state["record"])
            self._best_returns = state["best_returns"]

    def best_record(self) -> dict[str, Any]:
        """The part of `state_dict` that describes the best team."""
        standing = {"standing": self._best_standing} if self._best_standing else {}
        return {"best_cut": self._best_cut, "best_returns": self._best_returns} | standing

    def summary(self) -> dict[str, Any]:
        """For summary.json: what made the best team so, if that was not its return."""
        return self._ranking.summary(self._best_standing) if self._best_standing else {}

    def rescore_best(self, ctx: Context) -> None:
        """Play the best team again, because its score would not compare with those to come."""
        if (team := self._trainer.best_team) is not None:
            self._keep_as_best(ctx, *self._play_team(ctx, team))

    def _rescore_if_stale(self, ctx: Context) -> None:
        """The environment may have been edited before a resume. If it was not, this leaves no trace."""
        if (team := self._trainer.best_team) is None:
            return
        with self._off_the_record():
            played, cut = self._play_team(ctx, team)
        now, then = self._comparable_scores(played, ctx.best_eval_return)
        if math.isclose(now, then, rel_tol=1e-7):
            return
        self._keep_as_best(ctx, played, cut)
        if math.isfinite(then):
            notice(
                f"The best team, from step {team['env_step']:,}, scored {then:.6g} before the resume and "
                f"{now:.6g} now, so the environment has changed or ignores its seed. The new score counts."
            )

    @contextlib.contextmanager
    def _off_the_record(self) -> Iterator[None]:
        record = self._budget and dataclasses.replace(self._budget.record)
        for_numpy, for_python = np.random.get_state(), random.getstate()
        with torch.random.fork_rng(devices=[]):
            yield
        np.random.set_state(for_numpy)
        random.setstate(for_python)
        if self._budget and record:
            self._budget.record = record

    def _evaluate(self, ctx: Context) -> None:
        if self._best_cut not in (None, self._cut()):
            self.rescore_best(ctx)
        elif self._resumed:
            self._rescore_if_stale(ctx)
        self._resumed = False
        played, cut = self._play_better_way(ctx)
        ctx.evaluation, ctx.last_eval_return, ctx.last_eval_step = played, _score(played), ctx.env_step
        score, best = self._comparable_scores(played, ctx.best_eval_return)
        ranking = self._ranking
        standing = ranking.with_training_costs(ranking.standing(played, ctx, ranking.latest))
        is_better = ranking.order(standing, score) >= ranking.order(self._best_standing or standing, best)
        if is_better or self._is_settled_and_level(ctx, played):
            if ctx.best_eval_step == ctx.env_step:  # a team from before a resume, of this very step
                self._trainer.best_team = None
            ctx.best_eval_step = ctx.env_step
            self._keep_as_best(ctx, played, cut, standing)
        stop_value = self._options.stop_value
        if stop_value is not None and ranking.has_reached(stop_value, standing, ctx.last_eval_return):
            ctx.stop("stop_value")

    def _settle_doubt(self, ctx: Context) -> None:
        trainer = self._trainer
        baseline, share = trainer.header["random"], trainer.config.policy.eval.share
        is_judged = judges_evaluations(trainer.config.as_dict()) and not self._ranking.in_use
        if not (is_judged and baseline and share and ctx.evaluation):
            return
        random_returns = baseline.get("returns", [])
        if pairs := pairs_to_play(ctx.evaluation, random_returns, share * ctx.env_step, self._longest):
            team = None if ctx.best_eval_step == ctx.env_step else trainer.best_team
            with self._off_the_record(), self._playing_as(ctx, team) as sampled:
                ctx.fresh_leads = fresh_leads(self._runner, self._player(ctx, sampled), pairs, self._seed)

    def _is_settled_and_level(self, ctx: Context, played: Episodes) -> bool:
        """The best of many scores on a few episodes is lucky, so the last team may be a little behind it."""
        learn = self._trainer.config.policy.learn
        if self._ranking.in_use or not (learn.anneal and ctx.env_step >= (learn.anneal_steps or math.inf)):
            return False
        behind = [best - last for best, last in zip(self._best_returns, played.returns.tolist())]
        is_last = ctx.env_step >= self._trainer.config.max_env_step
        return is_last and len(behind) >= FEWEST_EPISODES and not is_clear(behind, 1)

    def _play_better_way(self, ctx: Context) -> tuple[Episodes, int | None]:
        policy, check = ctx.policy, self._sampling
        was_sampled = policy.plays_sampled
        results = {was_sampled: self._play(ctx, was_sampled)}
        affordable = self._budget is None or self._budget.has_room(self._cut())
        presumed = _imitates_by_odds(policy)
        if check is not None and affordable and (was_sampled or presumed or check.doubts(results[False][0])):
            results[not was_sampled] = self._play(ctx, not was_sampled)
            greedy, sampled = results[False][0], results[True][0]
            policy.plays_sampled = check.prefers_sampling(greedy, sampled, was_sampled, presumed)
        return results[policy.plays_sampled]

    def _comparable_scores(self, played: Episodes, best_return: float | None) -> tuple[float, float]:
        """The score of `played`, and the best team's."""
        if (shared := min(len(self._best_returns), len(played.returns))) and not _is_zero_sum(played):
            # Episode i is the same in every evaluation, so two teams are compared on those that both played.
            return fmean(played.returns.tolist()[:shared]), fmean(self._best_returns[:shared])
        return _score(played), -math.inf if best_return is None else best_return

    def _keep_as_best(
        self, ctx: Context, played: Episodes, cut: int | None, standing: Standing | None = None
    ) -> None:
        """With no `standing`, it is the same team, played again."""
        if self._ranking.in_use:
            metric = self._best_standing.metric if self._best_standing else None
            self._best_standing = standing or self._ranking.standing(played, ctx, metric)
        ctx.best_eval_return, self._best_cut = _score(played), cut
        self._best_returns = [] if self._budget is None else played.returns.tolist()

    def _cut(self) -> int:
        """The length at which episodes are cut: a greedy team can go round in circles for ever."""
        spec = self._runner.env.spec
        declared = (spec.time_limit or 0) * (len(spec.description["env_agents"]) if spec.turn_based else 1)
        known = max(self._longest, declared)
        cut = self._options.time_limit or max(SHORTEST_CUT, 2 * known)
        if self._budget is None:
            return cut
        affordable = self._budget.longest_episode
        return min(cut, affordable) if known or self._options.time_limit else affordable

    def _play_team(self, ctx: Context, team: dict[str, Any]) -> tuple[Episodes, int | None]:
        with self._playing_as(ctx, team) as sampled:
            return self._play(ctx, sampled)

    @contextlib.contextmanager
    def _playing_as(self, ctx: Context, team: dict[str, Any] | None) -> Iterator[bool]:
        """Gives whether the team samples. With None, it is the present one.

        It plays in the policy's own networks, since a plain copy of them would round differently.
        """
        if team is None:
            yield ctx.policy.plays_sampled
            return
        acting = ctx.policy.acting
        current = {name: tensor.clone() for name, tensor in acting.state_dict().items()}
        try:
            load_weights(acting, team["weights"])
            yield team.get("sampled", False)
        finally:
            load_weights(acting, current)

    def _player(self, ctx: Context, sampled: bool) -> NetworkPlayer:
        policy, copies, acting = ctx.policy, self._runner.env.num_envs, self._trainer.evaluation_network
        if acting is not policy.acting:
            load_weights(acting, policy.acting.state_dict())
        if sampled:
            return SamplingPlayer(acting, copies, policy.exploration, ctx.env_step, policy.backend)
        return NetworkPlayer(acting, copies, backend=policy.backend)

    def _play(self, ctx: Context, sampled: bool) -> tuple[Episodes, int | None]:
        """The episodes, and the length at which any was cut before the task's own end."""
        runner, cut = self._runner, self._cut()
        runner.time_limit, runner.cut_short = cut, 0
        try:
            played = self._play_within_budget(self._player(ctx, sampled))
        except EnvError as error:
            raise EnvError(
                f"{error}\nThe run was evaluating at step {ctx.env_step:,}; its last checkpoint is intact."
            ) from error.__cause__
        if not runner.cut_short or cut == self._options.time_limit:
            return played, None
        if not self._warned:
            self._warned, for_budget = True, self._budget and cut == self._budget.longest_episode
            notice(
                f"Evaluation episodes had not ended after {cut:,} steps and were cut. "
                + (_WHOLE_EPISODES if for_budget else "Set env.time_limit to choose.")
            )
        return played, cut

    def _play_within_budget(self, player: NetworkPlayer) -> Episodes:
        budget, scenarios = self._budget, len(self._variants)
        play = functools.partial(play_scenarios, self._runner, player, self._variants, seed=self._seed)
        if budget is None:
            episodes = self._options.n_evaluator_episode or EVALUATION_EPISODES
            return play(scenarios * math.ceil(episodes / scenarios))
        parts = []
        if not budget.record.evaluation_length:  # a greedy team's episodes can be far longer than training's
            parts.append(play(scenarios))
            budget.record.evaluation_length = float(parts[0].lengths.mean())
        if (episodes := budget.episodes(self._cut())) > (first := scenarios * len(parts)):
            parts.append(play(episodes, first=first))
        played = Episodes.join(parts)
        budget.record.steps += int(played.lengths.sum())
        budget.record.evaluation_length = float(played.lengths.mean())
        return played


def _imitates_by_odds(policy: Policy) -> bool:
    """Such a pupil has learned how often its teacher makes each choice, and the likeliest alone may loop.

    Its training episodes are partly the teacher's, so they cannot show that.
    """
    is_discrete = not any(group.action.continuous for group in policy.spec.groups)
    return policy.env_step < policy.imitates_until and is_discrete and not policy.off_policy


def _is_zero_sum(played: Episodes) -> bool:
    return sum_to_zero(played.returns, played.agent_returns)


def _score(played: Episodes) -> float:
    """In a zero-sum game the team's return is rounding noise. Counted as a tie, "best" is the latest."""
    return 0.0 if _is_zero_sum(played) else float(played.returns.mean())
