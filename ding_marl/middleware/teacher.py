"""The stage that makes the team imitate a teacher, less and less, while its policy learns beside it.

    lead     the teacher plays the first steps, and the policy's critics and statistics learn from those
    relabel  then the team plays, and the teacher says what it would have done (DAgger: Ross et al., 2011)
    fade     the imitation's learning rate falls to 0, which leaves the team free to do better

It has an optimiser of its own, so it suits any policy, whatever the scale of that policy's loss.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import model_validator

from ding_marl.config import Options, option
from ding_marl.config.options import editable
from ding_marl.data import Batch, tree
from ding_marl.data.meter import Meter
from ding_marl.envs.players import Player
from ding_marl.envs.recordings import episode_files
from ding_marl.envs.runner import Episodes
from ding_marl.errors import ConfigError, notice
from ding_marl.middleware.context import Context
from ding_marl.middleware.demonstrations import Demonstrations, count_lines, played_back
from ding_marl.model.auxiliary import collecting_losses
from ding_marl.model.precision import in_float32
from ding_marl.policy.acting import NetworkPlayer, to_device
from ding_marl.policy.parts.imitation import imitation_loss
from ding_marl.policy.parts.optimizer import Optimizer

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_UPDATES_AT_ONCE = 100  # in an iteration with no steps, so that it can be stopped and saved
_LONGEST_LEAD = 3  # times `lead_steps`, while no episode has ended


class TeacherOptions(Options):
    actor: str | None = editable(
        None, "A controller to learn from, as `FILE.py:CLASS` or `module:CLASS`; or a run."
    )
    data: str | None = editable(None, "A folder of recorded episodes, such as `ding-marl record` writes.")
    lead_steps: int | None = option(
        None, "Steps that `actor` plays itself, at first. Default: a twentieth of the budget.", ge=0
    )
    fade_steps: int | None = option(
        None,
        "The step at which imitation ends. Default: a quarter of the budget, or all of it for `bc`.",
        ge=1,
    )
    updates: int = option(3000, "Gradient steps of imitation. With `data`, half come before any step.", ge=1)
    learning_rate: float = option(2e-3, "Of the first of them. It falls to 0 over the rest.", gt=0)

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.actor is None:
            if self.data is None:
                raise ValueError("A teacher needs `actor` or `data`. Set one, or both")
            self.refuse_unused("there is no actor", "lead_steps")
        return self

    def horizons(self, budget: int, only_imitates: bool) -> dict[str, int]:
        """The keys whose defaults follow from the budget."""
        lead = {"lead_steps": budget // 20} if self.actor and self.lead_steps is None else {}
        return lead | {"fade_steps": self.fade_steps or max(budget // (1 if only_imitates else 4), 1)}


class Teacher:
    """Reads `ctx.rollout`, and tells the collector whether to ask the teacher, and whether to obey it."""

    checkpoint_key = "Teacher"

    def __init__(
        self, trainer: "Trainer", options: TeacherOptions, advisor: Player | None, resumed: bool
    ) -> None:
        self._policy = policy = trainer.policy
        if policy.acting.autoregressive:
            raise ConfigError(
                "Agents that choose one after another cannot imitate. Use mappo, or remove teacher."
            )
        self._options, self._advisor, self._stages = options, advisor, trainer.stages
        self._is_offline = policy.needs_teacher and advisor is None
        self._optimizer = Optimizer(
            policy.acting.parameters(), options.learning_rate, 10.0, backend=policy.backend
        )
        self._seed, self._updates = trainer.seed_for("teacher"), 0
        self._first_step = trainer.ctx.env_step
        self._played: Episodes | None = None  # by the teacher
        self._files: list[Path] = []
        if options.data is not None and not resumed:  # a checkpoint holds what was read
            self._files = episode_files(
                Path(options.data), policy.spec, policy.env_options.action_bins is not None
            )
        self._recorded = sum(map(count_lines, self._files))
        self._demonstrations = None if resumed else self._make_store()

    @in_float32
    def read_recording(self, learner: Any) -> None:
        """Learn the statistics of the recorded episodes, and fill the replay of `learner` with them."""
        policy, lacks = self._policy, set[str]()
        for (rollout, episodes), lacks in played_back(self._files, policy):
            self._keep(rollout)
            if lacks:
                seen = tree.index(rollout.observed, slice(-1)), rollout.steps.valid
                policy.acting.update_normalizers(*to_device(seen, policy.device))
            else:
                learner.take_in(rollout)
            self._note_played(episodes)
        if "rewards" in lacks:
            self._played = None
        if lacks and policy.off_policy:
            notice(f"The recording lacks {' and '.join(sorted(lacks))}, so it is imitated, but not replayed.")

    @in_float32
    def start(self, ctx: Context) -> None:
        if not self._is_offline and not ctx.iteration:
            self._imitate(ctx)  # a recording, before the first step is taken
        self._instruct(ctx)

    @in_float32
    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is not None and ctx.rollout.advice is not None:
            self._keep(ctx.rollout)
            if self._stages.built_in["collector"].rollouts.obeys:
                self._note_played(ctx.episodes)
        self._imitate(ctx)
        self._instruct(ctx)
        if self._is_offline and self._updates >= self._options.updates:
            ctx.stop("teacher.updates")

    def summary(self) -> dict[str, Any]:
        return {} if self._played is None else {"teacher": self._played.summary()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self._optimizer.state_dict(),
            "demonstrations": self._demonstrations and self._demonstrations.state_dict(),
            "counts": [self._updates, self._first_step, self._recorded],
            "played": self._played and self._played._asdict(),
            "memory": getattr(self._advisor, "memory", None),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._updates, self._first_step, self._recorded = state["counts"]
        self._played = state["played"] and Episodes.join([Episodes(**state["played"])])
        if state["demonstrations"] is not None:
            self._demonstrations = self._make_store()
            self._demonstrations.load_state_dict(state["demonstrations"])
        if (advisor := self._advisor) is not None:
            copies = np.arange(self._policy.env_options.collector_env_num)
            advisor.reset(copies, np.zeros_like(copies))  # its copies may be in mid-episode
            if state["memory"] is not None:
                advisor.memory[:] = state["memory"]  # type: ignore[attr-defined]

    def _imitate(self, ctx: Context) -> None:
        options, policy, meter = self._options, self._policy, Meter()
        at_first = 0.5 if self._recorded else 0.0
        due = options.updates * (at_first + (1 - at_first) * self._faded(ctx))
        due = min(self._updates + _UPDATES_AT_ONCE if self._is_offline else round(due), options.updates)
        while self._updates < due and self._demonstrations is not None and self._demonstrations.can_sample():
            with collecting_losses(meter):
                loss, agreement = imitation_loss(
                    policy.acting, *self._demonstrations.sample(), policy.score_unit
                )
                self._optimizer.step(loss, 1 - self._updates / options.updates)
            meter.add(loss=loss.detach(), agreement=agreement)
            self._updates += 1
            ctx.train_iter += 1
        ctx.metrics |= {f"teacher/{name}": mean for name, mean in meter.take().items()}
        if self._updates >= options.updates:
            self._demonstrations = None

    def _faded(self, ctx: Context) -> float:
        return (ctx.env_step - self._first_step) / max((self._options.fade_steps or 0) - self._first_step, 1)

    def _instruct(self, ctx: Context) -> None:
        if self._advisor is not None:
            rollouts, lead = self._stages.built_in["collector"].rollouts, self._options.lead_steps or 0
            if isinstance(self._advisor, NetworkPlayer):
                self._advisor.rng = rollouts.player.rng  # which checkpoints hold
            rollouts.advisor = None if self._demonstrations is None else self._advisor
            rollouts.obeys = ctx.env_step - self._first_step < lead * (1 if self._played else _LONGEST_LEAD)

    def _keep(self, rollout: Batch) -> None:
        if self._demonstrations is not None:
            self._demonstrations.add(rollout)

    def _note_played(self, episodes: Episodes | None) -> None:
        if episodes is not None:
            self._played = Episodes.join([each for each in (self._played, episodes) if each is not None])

    def _make_store(self) -> Demonstrations:
        relabelled = 0 if self._advisor is None else self._options.fade_steps or 0
        return Demonstrations(self._policy, self._recorded, relabelled, self._seed)
