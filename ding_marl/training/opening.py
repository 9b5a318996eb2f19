"""Opening a run's environment: inspecting it, probing it for the plan, and placing its copies."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from ding_marl.envs import EnvSpec
from ding_marl.envs.borrowing import Borrower
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.sides import other_agents, plays_both_sides
from ding_marl.envs.source import EnvSource
from ding_marl.envs.traits import Traits
from ding_marl.envs.variants import configured_variants, evaluated_variants
from ding_marl.errors import EnvError
from ding_marl.middleware.evaluator import EVAL_SEED_OFFSET
from ding_marl.model.build import UserModel
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.environments import runner_maker, team_spec
from ding_marl.training.placement import Placement, place_copies
from ding_marl.training.plan.probe import probe, unplayed
from ding_marl.training.plan.steps import after_playing, before_playing
from ding_marl.training.process import seeded_globals
from ding_marl.training.schema import Config

EnvFn = Callable[..., Any]


class RunEnvs:
    """`config` is the run's, with what has been decided so far."""

    def __init__(
        self,
        config: Config,
        env_fn: EnvFn | None,
        model: UserModel | None,
        resources: contextlib.ExitStack,
        settings: contextlib.ExitStack,
    ) -> None:
        """`resources` closes all that is opened, and `settings` puts the global generators back."""
        self.config, self._env_fn, self._model = config, env_fn, model
        self._resources, self._settings = resources, settings
        self.probe_failure: EnvError | None = None  # to be raised once the run has a folder that records it
        self._placement: Placement | None = None
        self._inspect()

    @property
    def spec(self) -> EnvSpec:
        """The learning team's."""
        return team_spec(self.source.spec, self.config.env)

    def plan(self, allowance: int, seed: int) -> Traits:
        """Settle `config`. The probe plays `allowance` steps at most, in the copies that will collect."""
        asked = self.config
        POLICY_REGISTRY.get(asked.policy.type).check_fits(self.spec, asked.policy.type)
        planner = before_playing(asked, self.source, self._model is not None)
        self.config = planner.config
        if self.config.env.image_layout != asked.env.image_layout:
            self.source.close()
            self._inspect()
        traits = unplayed(self.spec.time_limit)
        if allowance:
            planner.config = self.place().config
            with contextlib.ExitStack() as stack:
                if self.config.collector.type == "ray":
                    runner = self.make_training(1, seed)
                    stack.callback(runner.env.close)
                else:
                    runner = self.training
                try:
                    traits = probe(runner, self.config.env, allowance, seed)
                except EnvError as error:
                    self.probe_failure = error
        self.config = after_playing(planner, self.spec, traits, self.source.batched)
        if allowance:  # the probe's copies were opened before the plan
            runner.options = self.config.env
        return traits

    def place(self) -> Placement:
        """Decide, the first time, which processes hold the copies."""
        if self._placement is None:
            self._placement = place_copies(self.config, self.source)
            self.config = config = self._placement.config
            self.held_out = self.source
            if config.env.eval_kwargs:
                self.source.close()
                self.held_out = self._hold(EnvSource(config.env, self._env_fn, evaluation=True))
            self.held_out.close()  # an inspected copy may hold what the others need
            self.source.check_variants(configured_variants(config.env))
            self.held_out.check_variants(evaluated_variants(config.env))
            self._make = runner_maker(config.env_manager, config.env, self.source.spec, self._model)
        return self._placement._replace(config=self.config)

    @property
    def make_training(self) -> Callable[[int, int], Runner]:
        """From a count and a seed."""
        return functools.partial(self._make, self.config.env, self.source)

    @functools.cached_property
    def training(self) -> Runner:
        return self._open(self.source, self.config.env.collector_env_num, self.config.seed)

    def open_evaluation(self) -> Runner:
        if not (copies := self.config.env.evaluation_copies()):
            return Borrower(self.training, self.config.env)
        return self._open(self.held_out, copies, EVAL_SEED_OFFSET + self.config.seed)

    def rival_config(self) -> Config | None:
        """That of the other side, if it is trained in turn."""
        env, spec = self.config.env, self.source.spec
        if env.others != "pool" or plays_both_sides(spec, env):
            return None
        values = {"env.team": other_agents(spec, env), "constraints": None}
        if getattr(self.config.policy.learn, "speakers", None):  # they are of this side
            values["policy.learn.speakers"] = []
        return self.config.changed(values)

    def open_for_rival(self, env: EnvOptions, seed: int) -> Runner:
        make = runner_maker(self.config.env_manager, env, self.source.spec)
        return self._open(self.source, env.collector_env_num, seed, functools.partial(make, env))

    def _inspect(self) -> None:
        self._settings.enter_context(seeded_globals(self.config.seed))
        self.source = self._hold(EnvSource(self.config.env, self._env_fn))

    def _hold(self, source: EnvSource) -> EnvSource:
        return self._resources.enter_context(contextlib.closing(source))

    def _open(self, source: EnvSource, copies: int, seed: int, make: Any = None) -> Runner:
        runner = (make or functools.partial(self._make, self.config.env))(source, copies, seed % 2**32)
        self._resources.callback(runner.env.close)
        return runner
