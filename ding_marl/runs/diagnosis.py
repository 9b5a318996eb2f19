"""Reading a run's metrics for the usual ways in which learning fails."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_marl.config.options import flatten
from ding_marl.runs.gains import FEWEST_PAIRS, is_clear_lead

_TIME_TO_JUDGE = 0.5  # of the budget; before it, a run may only be slow to start
_TIME_TO_LEAD = 0.75  # a team that is level with a random one may still take off on rare rewards
_FEWEST_ROWS, _FEWEST_STEPS = 8, 1000
_COLLAPSED_ENTROPY, _USELESS_CRITIC = 0.05, 0.05
_KL_ONCE, _KL_LASTING = 1.0, 0.2
_ON_OWN_REWARDS = ("ippo", "iql", "isac")
_BLIND = "Check that observations show what the reward depends on; then try a larger max_env_step."
_UNSURE = "`ding-marl eval` with more --episodes can tell, beside --actor random."
_CIRCLES = "It may go round in circles. Try `ding-marl eval --sample`, and policy.eval.actions=better."
_NO_GAIN_BY_SAMPLING = "Sampled actions have not scored clearly better either. Try a larger max_env_step."
_SELFISH = "Agents on their own rewards may harm each other. Try policy.type=mappo, or a larger max_env_step."

_Score = tuple[float, float]  # a mean, and its standard error


class Symptom(NamedTuple):
    name: str
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.name.capitalize()}: {self.evidence}. {self.remedy}"


def find_symptoms(
    rows: Sequence[Mapping[str, Any]],
    config: Mapping[str, Any],
    random: Mapping[str, Any] | None,
    ended: bool,
) -> list[Symptom]:
    """`random` is the random team's score, if the run measured it."""
    run = _Run(rows, dict(flatten(config)), random)
    steps = run.series("env_step").max(initial=0)
    spent = 1 if ended else steps / run.config["max_env_step"]
    is_due = steps >= _FEWEST_STEPS and spent >= _TIME_TO_JUDGE
    if is_due and (unpaid := list(run.no_reward())):
        return unpaid  # which explains all the rest
    outcomes = [*run.collapse(), *run.no_better_than_random(spent >= _TIME_TO_LEAD)] if is_due else []
    causes = [*run.exploding_values(), *run.large_steps()]
    # A team that has solved its task needs no entropy, and some tasks leave a critic nothing to explain.
    if outcomes or causes or (is_due and random is None and run.never_rose()):
        causes += [*run.collapsed_entropy(), *run.useless_critic()]
    return outcomes + causes


def judges_evaluations(config: Mapping[str, Any]) -> bool:
    """Whether the diagnosis compares such a run's evaluations with a random team's episodes."""
    keys = dict(flatten(config))
    return _compares_with_random(keys) and not _evaluates_elsewhere(keys)


def _has_any(keys: Mapping[str, Any], *sections: str) -> bool:
    return any(key.startswith(sections) for key in keys)


def _compares_with_random(keys: Mapping[str, Any]) -> bool:
    """Random play meets no pool and no mixture of scenarios, and keeps to no limit."""
    return keys.get("env.others") != "pool" and not _has_any(keys, "env.scenarios.", "constraints.")


def _evaluates_elsewhere(keys: Mapping[str, Any]) -> bool:
    return _has_any(keys, "env.eval_kwargs.", "env.eval_scenarios.")


class _Run:
    def __init__(
        self, rows: Sequence[Mapping[str, Any]], config: dict[str, Any], random: Mapping[str, Any] | None
    ) -> None:
        self.rows, self.config, self.random = rows, config, random
        self.returns = self.series("train/mean_return")

    def series(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.rows if isinstance(row.get(name), int | float)], float)

    def setting(self, key: str, factor: float) -> str:
        return f"{key}={factor * self.config[key]:.2g}" if self.config.get(key) else key

    def no_reward(self) -> Iterator[Symptom]:
        paid = np.concatenate([self.series(f"train/reward_{end}") for end in ("min", "max")])
        if (
            len(paid)
            and not np.ptp(paid)
            and not (len(self.returns) and np.ptp(self.returns) > 1e-6 * abs(paid[0]))
        ):
            yield Symptom(
                "no reward seen",
                f"every reward in {self.series('env_step')[-1]:,.0f} steps was {paid[0]:.4g}",
                "Check that the environment pays; if success is only rare, try reward_model.type=icm, or an "
                "easier task first and then init_from.",
            )

    def no_better_than_random(self, must_lead: bool) -> Iterator[Symptom]:
        if self.random is None or not _compares_with_random(self.config):
            return
        held_out = _evaluates_elsewhere(self.config)
        evaluations = _last(
            [row["eval/returns"] for row in self.rows if "eval/returns" in row and not held_out]
        )
        # Every evaluation plays the same episodes, so each of those is one sample.
        evaluated = np.array([np.mean(repeats) for repeats in zip(*evaluations)])
        # With a schedule, training may have been on an easier task.
        trained = [] if _has_any(self.config, "env.schedule.") else _last(self.returns)
        scores = [_score(each) for each in (np.asarray(trained), evaluated) if len(each)]
        mean, error = random = self.random["mean_return"], self.random["standard_error"]
        beats_random = [_is_above(score, random) for score in scores]
        if len(trained) and scores[0][0] - mean > error and self._rose_clearly():
            beats_random[0] = True  # a few random episodes can be lucky, and the run's own start says so
        # The random team played evaluation's episodes, so a lead in each is free of the luck of its start.
        leads = [ours - theirs for ours, theirs in zip(evaluated, self.random.get("returns", []))]
        is_paired = len(leads) >= FEWEST_PAIRS
        if is_clear_lead(leads):
            return
        is_late = must_lead or all(_is_above(random, score) for score in scores)
        if "eval/fresh_lead" in self.rows[-1] and not all(beats_random):
            yield from self._no_fresh_lead(self.rows[-1], trains_well=beats_random == [True, False])
        elif beats_random == [True, False]:
            yield from self._stuck_greedy_play(
                scores[0], scores[1], must_lead and is_paired and sum(leads) <= 0
            )
        elif scores and not any(beats_random) and is_late:
            evidence = (
                f"the team's recent return is {max(scores)[0]:.4g}, and a random team's is {mean:.4g} "
                f"(standard error {error:.2g}, {self.random['episodes']} episodes)"
            )
            remedy = self._remedy_for_no_lead()
            if max(scores)[0] - mean > error:  # the figures alone would read as a gain
                evidence += ", a lead that chance could give"
                remedy = f"{_UNSURE} {remedy}"
            yield Symptom("no better than random", evidence, remedy)

    def _stuck_greedy_play(self, trained: _Score, evaluated: _Score, has_no_lead: bool) -> Iterator[Symptom]:
        # A few evaluation episodes seldom show a clear gap to training, but they can show no lead at all.
        is_behind = _is_above(trained, evaluated) or (has_no_lead and trained[0] > evaluated[0])
        if is_behind and not self._samples():
            yield Symptom(
                "greedy play is stuck",
                f"the team returns {trained[0]:.4g} in training, but {evaluated[0]:.4g} in evaluation, "
                "which is no better than a random team",
                self._remedy_for_stuck_play(),
            )

    def _no_fresh_lead(self, row: Mapping[str, Any], trains_well: bool) -> Iterator[Symptom]:
        lead, error, pairs = (row[f"eval/fresh_{name}"] for name in ("lead", "error", "episodes"))
        if lead > (1.5 if trains_well else 2) * error:  # good training is evidence too
            return
        evidence = (
            f"on {pairs} new episodes, the best team's lead over a random one is {lead:.3g} "
            f"(standard error {error:.2g})"
        )
        unsure = f"{_UNSURE} " if lead > 0 else ""
        if trains_well and not self._samples():
            evidence = f"training beats a random team, but {evidence}"
            yield Symptom("greedy play is stuck", evidence, unsure + self._remedy_for_stuck_play())
        else:
            yield Symptom("no better than random", evidence, unsure + self._remedy_for_no_lead())

    def _samples(self) -> bool:
        return self.config.get("policy.eval.actions") == "sampled" or any(self.series("eval/sampled")[-1:])

    def _remedy_for_stuck_play(self) -> str:
        return _NO_GAIN_BY_SAMPLING if self.config.get("policy.eval.actions") == "better" else _CIRCLES

    def _remedy_for_no_lead(self) -> str:
        return _SELFISH if self.config["policy.type"] in _ON_OWN_REWARDS else _BLIND

    def _rose_clearly(self) -> bool:
        first, last = self.returns[: len(self.returns) // 4], _last(self.returns)
        return len(self.returns) >= _FEWEST_ROWS and _is_above(_score(last), _score(first))

    def never_rose(self) -> bool:
        late = _last(self.returns)
        return len(self.returns) >= _FEWEST_ROWS and late.mean() - self.returns[0] <= 2 * late.std()

    def collapse(self) -> Iterator[Symptom]:
        returns = self.returns
        # A task that grows harder, or a cost whose price rises, lowers the return by design.
        hardens = _has_any(self.config, "env.schedule.", "constraints.")
        if len(returns) < 2 * _FEWEST_ROWS or hardens or self.config.get("env.others") == "pool":
            return
        window = max(len(returns) // 10, 3)
        smooth = np.convolve(returns, np.ones(window) / window, "valid")
        noise = math.sqrt(np.square(np.diff(returns)).mean() / window)  # of a gap between two windows
        gain = smooth.max() - (returns[0] if self.random is None else self.random["mean_return"])
        fall = smooth.max() - smooth[-1]
        if fall > gain / 2 and min(fall, gain) > 4 * noise + 1e-6 * abs(smooth.max()):
            yield Symptom(
                "late collapse",
                f"the training return reached {smooth.max():.4g} and has fallen to {smooth[-1]:.4g}",
                f"The best team is kept. Try {self.setting('policy.learn.learning_rate', 0.3)}.",
            )

    def exploding_values(self) -> Iterator[Symptom]:
        values = np.concatenate([self.series(name)[-3:] for name in ("q_taken_mean", "value_mean")])
        low, high = (self.series(f"train/reward_{end}") for end in ("min", "max"))
        discount = self.config["policy.learn.discount_factor"]
        rescaled = self.config.get("reward_model.type") or self.config.get("policy.learn.reward_norm")
        if not len(values) or not len(low) or discount == 1 or rescaled:
            return
        least, most = min(low.min(), 0) / (1 - discount), max(high.max(), 0) / (1 - discount)
        # A soft value also counts entropy.
        slack = (3 if len(self.series("alpha")) else 0.1) * (most - least)
        if least < most and not least - slack <= values.mean() <= most + slack:
            yield Symptom(
                "values exploding",
                f"the mean value is {values.mean():.4g}, but these rewards allow only "
                f"{least:.4g} to {most:.4g}",
                f"Try policy.learn.discount_factor={max(1 - 4 * (1 - discount), 0.5):.3g}, or "
                "policy.model.norm_type=LN.",
            )

    def large_steps(self) -> Iterator[Symptom]:
        kl = self.series("approx_kl")
        lasting = [np.median(kl[start : start + 5]) for start in range(len(kl) - 4)]
        if kl.max(initial=0) > _KL_ONCE or max(lasting, default=0) > _KL_LASTING:
            yield Symptom(
                "steps far too large",
                f"an update moved the policy by a KL of {kl.max():.2g}, where 0.05 is already much",
                f"Try {self.setting('policy.learn.learning_rate', 0.1)}.",
            )

    def collapsed_entropy(self) -> Iterator[Symptom]:
        if not len(entropy := self.series("entropy")):
            return
        recent, tuned = _last(entropy), len(self.series("alpha")) > 0
        # A Gaussian's entropy goes on falling below 0, and a soft actor-critic aims there.
        if np.abs(recent).max() < _COLLAPSED_ENTROPY or (not tuned and recent.max() < -2 * abs(entropy[0])):
            weight = max(3 * (self.config.get("policy.learn.entropy_weight") or 0), 0.03)
            yield Symptom(
                "entropy collapsed",
                f"it is {recent.mean():.2g}, so the team no longer tries anything new",
                "Raise policy.learn.alpha or its target."
                if tuned
                else f"Try policy.learn.entropy_weight={weight:.2g}.",
            )

    def useless_critic(self) -> Iterator[Symptom]:
        explained = self.series("explained_variance")
        if len(explained) >= _FEWEST_ROWS and (share := _last(explained).mean()) < _USELESS_CRITIC:
            yield Symptom(
                "the critic explains nothing",
                f"it accounts for {max(share, 0):.0%} of the variance of returns",
                "Check that the state shows what the reward depends on, then try another "
                "policy.learn.critic_learning_rate or a lower policy.learn.discount_factor.",
            )


def _last(values: Any) -> Any:
    """The last quarter."""
    return values[3 * len(values) // 4 :]


def _score(values: np.ndarray) -> _Score:
    """The error is from the differences of neighbours, so that a rise does not count as noise."""
    variance = np.square(np.diff(values)).mean() / 2 if len(values) > 1 else 0.0
    return values.mean(), math.sqrt(variance / len(values))


def _is_above(score: _Score, other: _Score) -> bool:
    return score[0] - other[0] > 2 * math.hypot(score[1], other[1])
