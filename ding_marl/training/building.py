"""The policy and the collector that a config asks for."""

import contextlib
from typing import Any

import numpy as np

from ding_marl.envs.source import EnvSource
from ding_marl.envs.variants import configured_variants
from ding_marl.errors import import_extra
from ding_marl.middleware import Collector
from ding_marl.middleware.overlap import OverlappingCollector
from ding_marl.model.build import UserModel
from ding_marl.policy import Policy
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.environments import team_spec
from ding_marl.training.memory import within_memory
from ding_marl.training.opening import EnvFn
from ding_marl.training.process import seeded_globals
from ding_marl.training.schema import Config


def check_setup(config: Config, env_fn: EnvFn | None = None, model: UserModel | None = None) -> None:
    """Raise the ConfigError that a run would for its environment, policy or model, without training."""
    collector_class(config)
    with seeded_globals(config.seed), contextlib.closing(EnvSource(config.env, env_fn)) as source:
        build_policy(config, source, model, np.random.SeedSequence(0))
        source.check_variants(configured_variants(config.env))


def collector_class(config: Config) -> type[Collector]:
    if config.collector.type != "ray":
        return OverlappingCollector if config.collector.overlap else Collector
    import_extra("ray", "ray")
    from ding_marl.distributed.collector import RayCollector

    return RayCollector


def build_policy(
    config: Config,
    source: EnvSource,
    model: UserModel | None,
    seed: np.random.SeedSequence,
    saved: Any = None,
) -> Policy:
    spec = team_spec(source.spec, config.env)
    kind = POLICY_REGISTRY.get(config.policy.type)
    costs = {"costs": list(config.constraints)} if config.constraints else {}  # a subclass may not take them
    return within_memory(lambda: kind(spec, config.policy, config.env, model, seed, **costs), config, saved)
