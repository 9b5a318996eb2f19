"""The top level of a config: its sections, what must fit between them, and how it is recorded."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from ding_marl.config import Component, Options, choice, option
from ding_marl.config.files import merge, nest
from ding_marl.config.lenient.text import members
from ding_marl.config.options import editable, flatten, incidental
from ding_marl.envs import EnvSpec
from ding_marl.envs.options import ARGUMENTS, EVALUATION_EPISODES, EnvOptions
from ding_marl.errors import ConfigError, notice
from ding_marl.middleware.checkpointer import CheckpointOptions
from ding_marl.middleware.collector import CollectorOptions
from ding_marl.middleware.constraints import Constraint
from ding_marl.middleware.logger import LogOptions
from ding_marl.middleware.stages import StageSection
from ding_marl.middleware.teacher import TeacherOptions
from ding_marl.policy import OffPolicyLearnOptions, PolicyOptions
from ding_marl.registry import (
    ENV_MANAGER_REGISTRY,
    POLICY_REGISTRY,
    REWARD_MODEL_REGISTRY,
    WORLD_MODEL_REGISTRY,
)
from ding_marl.world_model import Layout, WorldModelOptions
from ding_marl.world_model.layout import why_unmodelled

EVALUATION_SHARE = 0.2


class Decision(Options):
    keys: list[str] = option([], "The keys that the plan set.")
    reason: str = option("", "Why it did.")


class PolicyOnly(Options):
    """All of a config that a trained team needs, beside its environment."""

    policy: PolicyOptions = choice(POLICY_REGISTRY, None)


@dataclasses.dataclass(frozen=True)
class _Given:
    """What was set, as against left at its default. Two configs are equal whatever this holds."""

    values: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    auto: bool = dataclasses.field(default=False, compare=False)


class Config(Options):
    _given: _Given = _Given()

    exp_name: str | None = incidental(
        None,
        "The run's name. Default: the config file's, or the environment's and policy's.",
        coerce_numbers_to_str=True,
    )
    seed: int = option(0, "Every random stream derives from it.", ge=0, lt=2**32)
    max_env_step: int = editable(1_000_000, "The budget, in steps of one environment.", ge=1)
    max_train_iter: int | None = editable(None, "A second budget, in gradient steps.", ge=1)
    max_minutes: float | None = editable(
        None,
        "A budget in wall-clock time. Without `max_env_step`, a short trial finds how many steps fit.",
        gt=0,
        allow_inf_nan=False,
    )
    threads: int | None = incidental(
        None,
        "CPU threads. Default: up to 4 for the kernels, up to 8 for large images, else 1.",
        ge=1,
        le=1024,
    )
    import_names: list[str] = incidental(
        [], "Modules or .py files to import first, which may register parts."
    )
    init_from: str | None = editable(None, "A run folder whose latest weights this run starts from.")
    plan: bool = option(
        True,
        "Choose the keys that are left unset from the environment, the budget and a few random episodes.",
    )
    planned: list[Decision] = incidental([], "The run's record of its plan. There is no need to set it.")
    env: EnvOptions = option({}, "")
    env_manager: Component = choice(ENV_MANAGER_REGISTRY, "base", editable=True)
    collector: CollectorOptions = option({}, "")
    policy: PolicyOptions = choice(POLICY_REGISTRY, None)
    reward_model: Component | None = choice(REWARD_MODEL_REGISTRY, None, optional=True)
    world_model: Component | None = choice(WORLD_MODEL_REGISTRY, None, optional=True)
    teacher: TeacherOptions | None = option(None, "A controller or a recording to imitate at first.")
    constraints: dict[str, Constraint] = option({}, "Limits on numbers in `info`, by name.")
    stages: list[StageSection] = editable(
        [],
        "Registered stages of your own, each a section with a `type`, and optionally `before` or `after` "
        "and the name of another stage. By default they run just before the logger.",
    )
    checkpoint: CheckpointOptions = incidental({}, "")
    log: LogOptions = incidental({}, "")

    @model_validator(mode="after")
    def _collector_fits(self) -> Self:
        self.collector.check_fits(self.env.collector_env_num, self.policy)
        if self.collector.type == "ray" and not self.env.evaluator_env_num:
            raise ConfigError("Evaluation cannot borrow copies that are on Ray. Raise env.evaluator_env_num.")
        if self.collector.overlap and not self.env.evaluator_env_num:
            raise ConfigError(
                "With collector.overlap the training copies are never free to evaluate. Raise "
                "env.evaluator_env_num."
            )
        return self

    @model_validator(mode="after")
    def _interpreter_reaches_env(self) -> Self:
        self.env.run_in(self.env_manager)
        return self

    @model_validator(mode="after")
    def _world_model_fits(self) -> Self:
        env = self.env
        obstacles = {
            "constraints, or env.info_keys, since it predicts no `info`": self.constraints or env.info_keys,
            "env.schedule, since it takes the task to stay the same": env.schedule,
            "env.others=pool, since it takes the task to stay the same": env.others == "pool",
        }
        for obstacle in (words for words, found in obstacles.items() if found and self.world_model):
            raise ConfigError(f"A world model cannot be used with {obstacle}. Remove one of them.")
        return self

    @model_validator(mode="after")
    def _teacher_fits(self) -> Self:
        if self.teacher is None and POLICY_REGISTRY.get(self.policy.type).needs_teacher:
            raise ConfigError(f"'{self.policy.type}' only imitates. Set teacher.data or teacher.actor.")
        if self.teacher is not None and self.teacher.actor is not None:
            obstacles = {
                "collector.type=ray": self.collector.type == "ray",
                "collector.overlap": self.collector.overlap,
                "env.others=pool": self.env.others == "pool",
            }
            for obstacle in (words for words, found in obstacles.items() if found):
                raise ConfigError(
                    f"teacher.actor cannot follow the training copies with {obstacle}. Remove that, or use "
                    "`ding-marl record` and teacher.data."
                )
        return self

    @property
    def takes_no_steps(self) -> bool:
        """The run only imitates a recording."""
        return POLICY_REGISTRY.get(self.policy.type).needs_teacher and not (
            self.teacher and self.teacher.actor
        )

    def changed(self, values: Mapping[str, Any]) -> "Config":
        """With these dotted keys set."""
        whole, given = self.as_dict(), self._given.values
        for key, value in values.items():
            whole, given = merge(whole, nest(key, value)), merge(given, nest(key, value))
        return Config.parse(whole).remembering(given, self.is_auto)

    def replaced(self, section: str, values: Mapping[str, Any]) -> "Config":
        """With only `values` in that section."""
        config = Config.parse(self.as_dict() | {section: values})
        return config.remembering(self._given.values | {section: values}, self.is_auto)

    def remembering(self, given: dict[str, Any], auto: bool) -> Self:
        self._given = _Given(given, auto)
        return self

    @property
    def is_auto(self) -> bool:
        """No policy was named. Until a plan chooses one, the `policy` section is read as MAPPO's."""
        return self._given.auto

    def as_given(self) -> dict[str, Any]:
        """Only the keys that were set, so that a run from these values can still plan the rest."""
        return merge({}, self._given.values)

    def as_dict(self) -> dict[str, Any]:
        values = _as_dict(self)
        if self.lacks_step_budget():
            del values["max_env_step"]
        return values

    def lacks_step_budget(self) -> bool:
        return self.max_minutes is not None and "max_env_step" not in self.model_fields_set

    def with_fixed_horizons(self, spec: EnvSpec | None = None) -> "Config":
        """With what follows from the budget written out, so that a larger budget later moves no schedule."""
        policy, budget = self.policy, self.max_env_step
        episodes, share = self.env.n_evaluator_episode, policy.eval.share
        if episodes is None and policy.eval.every_steps is None:
            share = share or EVALUATION_SHARE
        kind, of_sections = POLICY_REGISTRY.get(policy.type), dict[str, Any]()
        if isinstance(self.world_model, WorldModelOptions):
            observed = 0 if spec is None or why_unmodelled(spec) else Layout(spec).size
            of_sections["world_model"] = self.world_model.horizons(budget, kind, observed)
        if self.teacher is not None:
            of_sections["teacher"] = self.teacher.horizons(budget, kind.needs_teacher)
        return self.changed(
            of_sections
            | {
                "policy.eval.share": share,
                "env.n_evaluator_episode": episodes or (None if share else EVALUATION_EPISODES),
                "policy.eval.every_steps": max(budget // 20, 1)
                if policy.eval.every_steps is None
                else policy.eval.every_steps,
                "policy.learn.anneal_steps": policy.learn.anneal_steps
                or (budget if policy.learn.anneal else None),
                "log.every_steps": self.log.every_steps or max(budget // 100, 1),
                "env.pool.every_steps": self.env.pool.every_steps
                or (max(budget // 100, 1) if self.env.others == "pool" else None),
                "constraints": {
                    name: dict(each) | {"response_steps": each.response_steps or max(budget // 40, 1)}
                    for name, each in self.constraints.items()
                },
            }
        )

    def note_odd_horizons(self) -> None:
        learn, budget = self.policy.learn, self.max_env_step
        if (learn.anneal_steps or budget) < budget:
            notice(
                f"The learning rate stays at 2% from step {learn.anneal_steps:,} of {budget:,}. Set "
                "policy.learn.anneal_steps=null to anneal over the whole budget."
            )
        if isinstance(learn, OffPolicyLearnOptions) and learn.learning_starts > budget:
            notice(
                "Nothing will be learned: the budget ends before policy.learn.learning_starts, "
                f"{learn.learning_starts:,}."
            )

    def recordable(self) -> tuple[dict[str, Any], list[str]]:
        """The config as YAML can hold it, and the keys that had to be left out."""
        left_out: list[str] = []
        return _recordable(self.as_dict(), "", left_out), left_out

    def keys_with_tuples(self) -> list[str]:
        """Among the environment's arguments, to which no declaration gives their type back."""
        arguments = flatten({key: getattr(self.env, key) for key in ARGUMENTS}, "env.")
        return [key for key, value in arguments if any(isinstance(each, tuple) for each in members(value))]


def _as_dict(value: Any) -> Any:
    # Not pydantic's dump, which would turn dataclasses and the like in env.kwargs into dicts.
    if isinstance(value, list) and any(isinstance(member, Options) for member in value):
        return list(map(_as_dict, value))
    if isinstance(value, dict) and any(isinstance(member, Options) for member in value.values()):
        return {key: _as_dict(member) for key, member in value.items()}
    return {key: _as_dict(member) for key, member in value} if isinstance(value, Options) else value


def _recordable(values: Mapping[Any, Any], prefix: str, left_out: list[str]) -> dict[str, Any]:
    recorded = {}
    for key, value in values.items():
        try:
            recorded[key] = (
                _recordable(value, f"{prefix}{key}.", left_out)
                if isinstance(value, Mapping)
                else _plain(value)
            )
        except TypeError:
            left_out.append(f"{prefix}{key}")
    return recorded


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | os.PathLike):
        return value.item() if isinstance(value, np.generic) else os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in value}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError
