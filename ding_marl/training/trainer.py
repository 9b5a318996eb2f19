"""The Trainer, which sets a run up and calls its stages."""

import contextlib
import copy
import functools
import math
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ding_marl.envs import EnvSpec
from ding_marl.envs.runner import Runner
from ding_marl.envs.traits import Traits
from ding_marl.errors import ConfigError, Interrupted, RunError, notice, say
from ding_marl.middleware import (
    Checkpointer,
    Constraints,
    Context,
    Curiosity,
    Curriculum,
    Evaluator,
    Imagination,
    Learner,
    Logger,
    Pool,
    Stages,
    Tracking,
)
from ding_marl.middleware.checkpointer import record_crash, restore_stages, restore_team
from ding_marl.middleware.constraints import require_reported
from ding_marl.middleware.evaluator import EVAL_SEED_OFFSET
from ding_marl.middleware.reward_edits import RewardEdits
from ding_marl.middleware.stages import Stage
from ding_marl.model.backend import torch_threads
from ding_marl.model.build import UserModel
from ding_marl.model.devices import choose_device, seeded_device
from ding_marl.policy import Policy
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.runs.files import write_text
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.runs.outages import insist
from ding_marl.training.banner import banner
from ding_marl.training.building import build_policy, collector_class
from ding_marl.training.config import ConfigSource, load_config
from ding_marl.training.environments import held_out_network
from ding_marl.training.loading import require_again
from ding_marl.training.minutes import with_budget_in_steps
from ding_marl.training.opening import EnvFn, RunEnvs
from ding_marl.training.plan.probe import steps_to_probe
from ding_marl.training.plan.steps import is_planned
from ding_marl.training.process import (
    abandon,
    deferring_signals,
    fast_arithmetic,
    timing_compilation,
)
from ding_marl.training.resuming import (
    check_same_env,
    checkpoint_header,
    config_to_continue,
    open_intervals,
    start_from_weights,
)
from ding_marl.training.rival import Rival
from ding_marl.training.schema import Config
from ding_marl.training.teaching import open_teacher

_TRIAL_PROBE_STEPS = 300
_STREAMS = ("policy", "collector", "replay", "curiosity")  # a stream's place here decides its draws


class Trainer:
    """A run that is set up and has not begun. Edit its `stages`, then `step()` or `run()` it.

    It holds environments, the run folder's lock and some settings of the process until the run ends or
    it is closed, so use it in a `with` statement.
    """

    config: Config
    policy: Policy
    ctx: Context
    stages: Stages
    _open: bool  # between two iterations, and able to go on

    def __init__(
        self,
        input_cfg: ConfigSource,
        seed: int | None = None,
        *,
        model: UserModel | None = None,
        env_fn: EnvFn | None = None,
        stages: Sequence[Stage] = (),
        max_env_step: int | None = None,
        max_train_iter: int | None = None,
        out_dir: PathLike | None = None,
    ) -> None:
        """The arguments are those of `serial_pipeline`."""
        overrides = _given(seed=seed, max_env_step=max_env_step, max_train_iter=max_train_iter)
        config = load_config(input_cfg, overrides)
        if out_dir is not None:
            RunFolder(out_dir).require_unused()

        def open_trial(trial: Config, folder: str) -> Trainer:
            return _Trial(trial.as_given(), model=copy.deepcopy(model), env_fn=env_fn, out_dir=folder)

        intervals = open_intervals(config)
        config = with_budget_in_steps(config, open_trial)
        with self._opening():
            self._set_up(config, None, model, env_fn, stages)
            self.header["open_intervals"] = intervals
            if config.init_from is not None:
                start_from_weights(self.policy, self.config, config.init_from)
                if self.rival is not None:
                    self.rival.start_from(config.init_from, self.config)
            # Only now, so that a refused run leaves no folder.
            self.folder = RunFolder.numbered(str(config.exp_name)) if out_dir is None else RunFolder(out_dir)
            self.resources.enter_context(self.folder.locked())
            self.folder.require_unused()
            self.policy.run_dir = self.folder.path

    @classmethod
    def resume(
        cls,
        run: PathLike,
        max_env_step: int | None = None,
        model: UserModel | None = None,
        env_fn: EnvFn | None = None,
        *,
        stages: Sequence[Stage] = (),
        max_train_iter: int | None = None,
    ) -> Self:
        """At a run's latest checkpoint, with the stages of its config. If the run's list was edited, make
        the same edits again; or make none, and the first step arranges the list as it was.
        """
        self = cls.__new__(cls)
        with self._opening():
            self.folder = RunFolder.existing(run)
            self.resources.enter_context(self.folder.locked())
            saved = self.folder.load_latest()
            self.resources.callback(saved.clear)  # which maps the file
            require_again(saved["header"], model=model, env_fn=env_fn)
            budgets = _given(max_env_step=max_env_step, max_train_iter=max_train_iter)
            self._set_up(config_to_continue(self.folder, saved, budgets), saved, model, env_fn, stages)
            self.policy.run_dir = self.folder.path
            self.header |= {key: saved["header"].get(key) for key in ("open_intervals", "random")}
            restore_team(self, saved)
        return self

    def step(self) -> Context:
        """Run one iteration. If that ends the run, `ctx.stop_reason` says why, and all is saved and
        closed.
        """
        self._advance(1)
        return self.ctx

    def run(self) -> Policy:
        """Run all the iterations that are left, and give the trained policy."""
        if not self._finished:
            self._advance(math.inf)
        return self.policy

    def close(self) -> None:
        """Save a run that is between two iterations, so that it can be resumed, and release what it holds."""
        with self.resources:
            was_open, self._open = self._open, False
            if was_open and self._begun:
                with self._recording_crash(), deferring_signals():
                    self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def seed_for(self, stream: str) -> np.random.SeedSequence:
        """The run's seed for any one purpose, independent of those for all others."""
        key = (_STREAMS.index(stream),) if stream in _STREAMS else (len(_STREAMS), *stream.encode())
        return np.random.SeedSequence(self.config.seed, spawn_key=key)

    @property
    def training_envs(self) -> Runner:
        """The copies that collect in this process, opened on first use."""
        return self._envs.training

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        self.resources, self._settings = contextlib.ExitStack(), contextlib.ExitStack()
        with self.resources:
            self.resources.enter_context(self._settings)
            yield
            self.resources = self.resources.pop_all()
        weakref.finalize(self, abandon, self.resources, self._settings)

    def _set_up(
        self,
        config: Config,
        saved: dict[str, Any] | None,
        model: UserModel | None,
        env_fn: EnvFn | None,
        given: Sequence[Stage],
    ) -> None:
        if callable(given) or not all(map(callable, given := list(given or ()))):
            raise ConfigError("`stages` is a list of callables, each of which takes the Context.")
        self.config, self._saved, hold = config, saved, self.resources.enter_context
        borrow = self._settings.enter_context
        self._open, self._begun, self._finished, self._reward_edits = True, False, False, RewardEdits()
        self._started: list[Stage] = []
        traits, began = Traits(), time.perf_counter()
        self._envs = envs = RunEnvs(config, env_fn, model, self.resources, self._settings)
        borrow(torch_threads(1))
        if saved is not None:
            check_same_env(EnvSpec(saved["header"]["spec"]), envs.spec)
        else:
            if is_planned(config):
                # On evaluation's episodes, so that the two teams can be compared in pairs.
                traits = envs.plan(self._steps_to_probe(), EVAL_SEED_OFFSET + config.seed)
            config = self._with_horizons(envs.config)
        planning_seconds = time.perf_counter() - began if traits.steps else 0.0
        borrow(fast_arithmetic())
        borrow(seeded_device(choose_device(config.policy.cuda, config.policy.device), config.seed))
        self.policy = policy = build_policy(config, envs.source, model, self.seed_for("policy"), saved)
        policy.backend.accelerate(policy.modules)
        threads = borrow(policy.backend.threads(config.threads, policy.acting.network, policy.spec))
        envs.config = config.changed({"threads": threads})
        self.config, self.ctx, self.stages = envs.place().config, Context(policy), Stages()
        self.ctx.env_step = policy.env_step = traits.steps
        self.ctx.wall_seconds = planning_seconds
        self.best_team: dict[str, Any] | None = None

        self.make_training_envs = envs.make_training  # from a number of copies and a seed
        self.evaluation_network = held_out_network(policy, envs.held_out.spec, envs.source.spec, model)
        built_in: dict[str, Stage] = {"curriculum": Curriculum(self)} if config.env.schedule else {}
        if not config.takes_no_steps:
            built_in["collector"] = collector_class(config)(self)
        self.evaluation_envs = envs.open_evaluation()
        self.header = checkpoint_header(self.config, policy.spec, _given(model=model, env_fn=env_fn))
        self.header["random"] = traits.baseline()
        if config.constraints and saved is None:
            require_reported(self)
        self.rival = self._open_rival(model)
        wanted: dict[str, Any] = {
            "pool": config.env.others == "pool" and Pool,
            "constraints": config.constraints and Constraints,
            "learner": Learner,
            "curiosity": config.reward_model and Curiosity,
            "world_model": config.world_model and Imagination,
            "teacher": config.teacher and functools.partial(open_teacher, resumed=saved is not None),
            "evaluator": Evaluator,
            "logger": Logger,
            "checkpointer": Checkpointer,
            "tracking": config.log.to and Tracking,
        }
        built_in |= {name: kind(self) for name, kind in wanted.items() if kind}
        self._compile_seconds = hold(timing_compilation())
        self.stages.fill(built_in, config.stages, given)

    def _open_rival(self, model: UserModel | None) -> Rival | None:
        if (config := self._envs.rival_config()) is None:
            return None
        policy = build_policy(config, self._envs.source, copy.deepcopy(model), self.seed_for("rival"))
        policy.backend.accelerate(policy.modules)
        runner = self._envs.open_for_rival(config.env, config.seed + 1)
        seeds = {stream: self.seed_for(f"rival {stream}") for stream in ("collector", "replay")}
        header = checkpoint_header(config, policy.spec, self.header["given"])
        return Rival(policy, runner, header, seeds.__getitem__)

    def _steps_to_probe(self) -> int:
        only_imitates = POLICY_REGISTRY.get(self.config.policy.type).needs_teacher
        return 0 if only_imitates else steps_to_probe(self.config.max_env_step)

    def _with_horizons(self, config: Config) -> Config:
        config = config.with_fixed_horizons(self._envs.spec)
        config.note_odd_horizons()
        return config

    def _advance(self, iterations: float) -> None:
        ctx = self.ctx
        if not self._open:
            raise RunError(
                f"This run has ended ({ctx.stop_reason or 'its Trainer is closed'}). To train it further, "
                "use Trainer.resume with a larger budget."
            )
        self._open = False  # if a stage raises, the run is in the middle of an iteration and is not saved
        try:
            if not self._begun:
                self._begin()
            self._clock_origin = time.perf_counter() - ctx.wall_seconds
            with self._recording_crash(), deferring_signals() as signals:
                if self._envs.probe_failure is not None:
                    raise self._envs.probe_failure
                self._start_new_stages()
                while iterations and ctx.stop_reason is None and not signals:
                    iterations -= 1
                    self._iterate()
                if ctx.stop_reason is not None or signals:
                    self._finish()
                    self._finished = not signals
                else:
                    self._open = True
            if signals:
                self.close()
                raise Interrupted(
                    f"Stopped and saved at step {ctx.env_step:,}. Continue with: ding-marl resume "
                    f"{self.folder.path}",
                    signals[0],
                )
        finally:
            if not self._open:
                self.resources.close()

    @contextlib.contextmanager
    def _recording_crash(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if "checkpointer" in self.stages:
                record_crash(self, error)
            raise

    def _begin(self) -> None:
        self._begun = True
        if self._saved is not None:
            self.stages.arrange_as(self._saved.get("pipeline"))
            restore_stages(self, self._saved)
            self._saved.clear()  # it holds a second copy of the replay
        elif "checkpointer" in self.stages:
            insist(lambda: self.stages.built_in["checkpointer"].save(self.ctx))
        insist(lambda: write_text(self.folder.config, self.header["config"]))
        if not self.config.log.quiet:
            replay = self.stages.built_in["learner"].replay
            place, api = self._envs.place(), self._envs.source.title
            say(banner(place, api, self.ctx, replay, self.header["random"], self.rival is not None))

    def _iterate(self) -> None:
        ctx = self.ctx
        self._start_new_stages()
        ctx.previous_env_step, ctx.episodes, ctx.evaluation, ctx.metrics = ctx.env_step, None, None, {}
        ctx.iteration += 1
        for name, stage in self.stages:
            self._call(name, stage)
            self._reward_edits.after(name, ctx)

    def _start_new_stages(self) -> None:
        self._check_budget()
        for name, stage in self.stages.with_hook("start"):
            if not any(stage is each for each in self._started):
                self._started.append(stage)
                self._call(name, stage.start)

    def _finish(self) -> None:
        self.ctx.interrupted = self.ctx.stop_reason is None
        self._clock_origin = time.perf_counter() - self.ctx.wall_seconds
        self._start_new_stages()
        failure = None
        for name, stage in self.stages.with_hook("finish"):
            try:
                self._call(name, stage.finish)
            except Exception as error:  # the iteration is whole, so the stages after this one still save it
                if failure is not None:
                    notice(f"The stage '{name}' failed too: {error}")
                failure = failure or error
                # The last row waits for a resume, if that has the final evaluation to play.
                self.ctx.interrupted |= self.ctx.last_eval_step != self.ctx.env_step
        if failure is not None:
            raise failure

    def _call(self, name: str, method: Stage) -> None:
        ctx = self.ctx
        ctx.wall_seconds = began = time.perf_counter() - self._clock_origin
        compiled = self._compile_seconds()
        method(ctx)
        # Compiling happens once for a machine, and would distort the pace, the estimate and any report.
        compiling = min(self._compile_seconds() - compiled, time.perf_counter() - self._clock_origin - began)
        self._clock_origin += compiling
        ctx.compile_seconds += compiling
        ctx.wall_seconds = time.perf_counter() - self._clock_origin
        ctx.stage_seconds[name] = ctx.stage_seconds.get(name, 0.0) + ctx.wall_seconds - began
        self._check_budget()

    def _check_budget(self) -> None:
        if self.ctx.env_step >= self.config.max_env_step:
            self.ctx.stop("max_env_step")
        if self.ctx.train_iter >= (self.config.max_train_iter or math.inf):
            self.ctx.stop("max_train_iter")
        seconds = self.ctx.wall_seconds + self.ctx.compile_seconds
        if self.ctx.iteration and seconds >= 60 * (self.config.max_minutes or math.inf):
            self.ctx.stop("max_minutes")


class _Trial(Trainer):
    """Finds a run's pace. It plays few random steps, and learns from its first steps on."""

    def _steps_to_probe(self) -> int:
        return _TRIAL_PROBE_STEPS

    def _with_horizons(self, config: Config) -> Config:
        if POLICY_REGISTRY.get(config.policy.type).off_policy:
            config = config.changed({"policy.learn.learning_starts": 0})
        return config.with_fixed_horizons()


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
