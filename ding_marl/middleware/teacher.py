"""The stage that makes the team imitate a teacher, less and less, while its policy learns beside it.

    lead     the teacher plays the first steps, and the policy's critics and statistics learn from those
    relabel  then the team plays, and the teacher says what it would have done (DAgger: Ross et al., 2011)
    fade     the imitation's learning rate falls to 0, which leaves the team free to do better

It has an optimiser of its own, so it suits any policy, whatever the scale of that policy's loss.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import model_validator

from ding_marl.config import Options, option
from ding_marl.config.options import editable
from ding_marl.data import Batch, tree
from ding_marl.data.meter import Meter
from ding_marl.envs.players import Player
from ding_marl.envs.runner import Episodes
from ding_marl.errors import ConfigError, RunError, notice
from ding_marl.middleware.context import Context
from ding_marl.middleware.demonstrations import Demonstrations, Survey, has_masks, played_back, survey
from ding_marl.middleware.lesson import Lesson
from ding_marl.model.auxiliary import collecting_losses
from ding_marl.model.precision import in_float32
from ding_marl.policy.acting import NetworkPlayer, to_device
from ding_marl.policy.on_policy.base import OnPolicy
from ding_marl.policy.parts.imitation import imitation_loss
from ding_marl.policy.parts.optimizer import Optimizer

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_UPDATES_AT_ONCE = 100  # in an iteration with no steps, so that it can be stopped and saved
_LONGEST_LEAD = 3  # times `lead_steps`, in which it may finish its episodes
_FEWEST_EPISODES, _LATEST_EPISODES = 4, 32  # that show whether the team has caught up


class TeacherOptions(Options):
    actor: str | None = editable(
        None, "A controller to learn from, as `FILE.py:CLASS` or `module:CLASS`; or a run."
    )
    data: str | None = editable(None, "A folder of recorded episodes, such as `ding-marl record` writes.")
    lead_steps: int | None = option(
        None,
        "`actor` plays the episodes that begin within so many steps. Default: a twentieth of the budget, "
        "unless the plan chooses.",
        ge=0,
    )
    fade_steps: int | None = option(
        None,
        "The step by which imitation ends. Default: a quarter of the budget, or all of it for `bc`, unless "
        "the plan chooses.",
        ge=1,
    )
    updates: int = option(3000, "Gradient steps of imitation. With `data`, half come before any step.", ge=1)
    learning_rate: float = option(2e-3, "Of the first of them. It falls to 0 over the rest.", gt=0)
    weight_decay: float = option(
        0.3, "Of those steps. Small weights overfit less, and are easier to change afterwards.", ge=0, le=10
    )
    enough: float | None = option(
        0.9,
        "A learner of the PPO family stops imitating sooner, once its episodes have clearly covered this "
        "share of the way from a random team's return to the teacher's. It needs both scores, and so a plan.",
        gt=0,
    )

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.actor is None:
            if self.data is None:
                raise ValueError("A teacher needs `actor` or `data`. Set one, or both")
            self.refuse_unused("there is no actor", "lead_steps")
        return self

    def horizons(self, budget: int, only_imitates: bool) -> dict[str, int]:
        """The keys whose defaults follow from the budget."""
        return self.phases(budget // 20, budget // (1 if only_imitates else 4))

    def phases(self, lead: int, fade: int) -> dict[str, int]:
        """These for the keys that are unset, fitted to one that is set so that the lead ends first."""
        fade = self.fade_steps or max(fade, 4 * (self.lead_steps or 0) // 3, 1)
        if self.actor is None or self.lead_steps is not None:
            return {"fade_steps": fade}
        return {"lead_steps": min(lead, 3 * fade // 4), "fade_steps": fade}


class Teacher:
    """Reads `ctx.rollout`, and gives the collector a `Lesson` while there is a controller or a run to ask."""

    checkpoint_key = "Teacher"

    @in_float32
    def __init__(
        self, trainer: "Trainer", options: TeacherOptions, open_advisor: Callable[[], Player], resumed: bool
    ) -> None:
        """A `resumed` one opens only what its checkpoint turns out to need."""
        self._policy = policy = trainer.policy
        if policy.acting.autoregressive:
            raise ConfigError(
                "Agents that choose one after another cannot imitate. Use mappo, or remove teacher."
            )
        self._options, self._open_advisor, self._stages = options, open_advisor, trainer.stages
        self._is_offline, self._seed = trainer.config.takes_no_steps, trainer.seed_for("teacher")
        self._optimizer = Optimizer(
            policy.acting.parameters(),
            options.learning_rate,
            10.0,
            backend=policy.backend,
            weight_decay=options.weight_decay,
            decayed=[each for each in policy.acting.parameters() if each.ndim > 1],
        )
        self._updates, self._first_step = 0, trainer.ctx.env_step
        self._recording = Survey() if resumed or options.data is None else survey(options.data, policy)
        self._is_unread, self._score = options.data is not None, self._recording.score
        self._demonstrations: Demonstrations | None = None
        self._lesson: Lesson | None = None
        # Values that are still wrong would undo an imitation that ended early.
        self._random = trainer.header["random"] if isinstance(policy, OnPolicy) else None
        self._own_returns: list[float] = []
        if not resumed:
            self._open()

    @in_float32
    def start(self, ctx: Context) -> None:
        if self._is_unread:
            self._read_recording()
            if not self._is_offline:
                self._imitate(ctx)
        if self._is_offline:
            ctx.last_eval_step = None  # the step stays 0, though a resumed team changes
        self._instruct(ctx)

    @in_float32
    def __call__(self, ctx: Context) -> None:
        if (rollout := ctx.rollout) is not None:
            if self._lesson is not None and self._demonstrations is not None:
                if rollout.advice is None:
                    raise RunError(
                        "The run's collector does not ask teacher.actor. Make it a subclass of Collector."
                    )
                self._demonstrations.add(rollout)
            self._check_masks(rollout)
        if (
            self._demonstrations is not None
            and ctx.episodes is not None
            and self._has_caught_up(ctx.episodes)
        ):
            self._updates = self._options.updates
        self._imitate(ctx)
        self._instruct(ctx)
        if self._is_offline and self._updates >= self._options.updates:
            ctx.stop("teacher.updates")

    def summary(self) -> dict[str, Any]:
        return {} if self._score is None else {"teacher": self._score}

    def state_dict(self) -> dict[str, Any]:
        lesson = self._lesson
        return {
            "optimizer": self._optimizer.state_dict(),
            "progress": [self._updates, self._first_step, self._is_unread, self._score],
            "catching_up": [self._random, self._own_returns],
            "recording": dataclasses.asdict(self._recording),
            "demonstrations": self._demonstrations and self._demonstrations.state_dict(),
            "lesson": lesson
            and [
                lesson.led,
                [each._asdict() for each in lesson.played],
                getattr(lesson.advisor, "memory", None),
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._updates, self._first_step, self._is_unread, self._score = state["progress"]
        self._random, self._own_returns = state.get("catching_up", (None, []))
        self._recording = Survey(**state["recording"])
        if state["demonstrations"] is not None:
            self._open().load_state_dict(state["demonstrations"])
        if (lesson := self._lesson) is not None:
            copies = np.arange(len(lesson.led))
            lesson.advisor.reset(copies, np.zeros_like(copies))  # its copies may be in mid-episode
            lesson.led[:], played, memory = state["lesson"]
            lesson.played = [Episodes.join([Episodes(**each)]) for each in played]
            if isinstance(lesson.advisor, NetworkPlayer):
                lesson.advisor.memory[:] = memory

    def _open(self) -> Demonstrations:
        options, relabelled = self._options, 0
        if options.actor is not None:
            self._lesson = Lesson(self._open_advisor(), self._policy.env_options.collector_env_num)
            relabelled = options.fade_steps or 0
        self._demonstrations = Demonstrations(self._policy, self._recording.steps, relabelled, self._seed)
        return self._demonstrations

    def _stage(self, name: str, with_attribute: str) -> Any:
        """The one in the list, unless that is only a function, which calls the built-in one."""
        listed = dict(self._stages).get(name)
        return listed if hasattr(listed, with_attribute) else self._stages.built_in[name]

    def _read_recording(self) -> None:
        policy, self._is_unread = self._policy, False
        for rollout, _ in played_back(str(self._options.data), policy)[1]:
            if self._demonstrations is not None:
                self._demonstrations.add(rollout)
            if self._recording.is_whole:
                self._stage("learner", "take_in").take_in(rollout)
            else:
                seen = tree.index(rollout.observed, slice(-1)), rollout.steps.valid
                policy.acting.update_normalizers(*to_device(seen, policy.device))

    def _check_masks(self, rollout: Batch) -> None:
        """Targets must not count on actions that were illegal, which only live play can show there to be."""
        recording = self._recording
        if (
            self._demonstrations
            and self._policy.off_policy
            and recording.is_whole
            and not recording.has_masks
        ):
            recording.has_masks = has_masks(rollout)
            if recording.has_masks:
                self._stage("learner", "take_in").forget()
                notice("The recording lacks this task's action masks, so it is imitated, but not replayed.")

    def _has_caught_up(self, episodes: Episodes) -> bool:
        enough, is_led = self._options.enough, self._lesson is not None and bool(self._lesson.played)
        if enough is None or self._random is None or self._score is None or is_led:
            return False
        self._own_returns = own = [*self._own_returns, *episodes.returns.tolist()][-_LATEST_EPISODES:]
        random, teacher = self._random["mean_return"], self._score["mean_return"]
        if len(own) < _FEWEST_EPISODES or teacher <= random:
            return False
        # A few equal returns can be luck too, so the teacher's spread is the least that is assumed.
        deviation = max(
            np.std(own, ddof=1), (self._score["standard_error"] or 0) * self._score["episodes"] ** 0.5
        )
        return bool(np.mean(own) - 2 * deviation / len(own) ** 0.5 >= random + enough * (teacher - random))

    def _imitate(self, ctx: Context) -> None:
        options, policy, meter = self._options, self._policy, Meter()
        at_first = 0.5 if self._recording.steps else 0.0
        faded = (ctx.env_step - self._first_step) / max((options.fade_steps or 0) - self._first_step, 1)
        due = round(options.updates * (at_first + (1 - at_first) * faded))
        due = min(self._updates + _UPDATES_AT_ONCE if self._is_offline else due, options.updates)
        while self._updates < due and self._demonstrations is not None and self._demonstrations.can_sample():
            with collecting_losses(meter):
                batch, advice = self._demonstrations.sample()
                loss, agreement = imitation_loss(policy.acting, batch, advice, policy.score_unit)
                self._optimizer.step(loss, 1 - self._updates / options.updates)
            meter.add(loss=loss.detach(), agreement=agreement)
            self._updates += 1
            ctx.train_iter += 1
        ctx.metrics |= {f"teacher/{name}": mean for name, mean in meter.take().items()}
        if self._updates >= options.updates:
            self._demonstrations = None

    def _instruct(self, ctx: Context) -> None:
        self._policy.imitates_until = 0 if self._demonstrations is None else self._options.fade_steps or 0
        if (lesson := self._lesson) is None:
            return
        steps, lead = ctx.env_step - self._first_step, self._options.lead_steps or 0
        lesson.leads = steps < lead
        if lesson.played and not lesson.leads and not lesson.led.any():
            self._score, lesson.played = Episodes.join(lesson.played).summary(), []
        if steps >= _LONGEST_LEAD * lead:  # the episodes that have ended are the short ones, and no score
            lesson.led[:], lesson.played = False, []
        rollouts = self._stage("collector", "rollouts").rollouts
        if isinstance(lesson.advisor, NetworkPlayer):
            lesson.advisor.rng = rollouts.player.rng  # which checkpoints hold
        rollouts.lesson = self._lesson = None if self._demonstrations is None else lesson
