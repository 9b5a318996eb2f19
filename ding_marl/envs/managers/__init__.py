"""Where the copies of an environment run."""

from ding_marl.config import Component
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.managers import subprocess as subprocess
from ding_marl.envs.source import EnvSource
from ding_marl.registry import ENV_MANAGER_REGISTRY


@ENV_MANAGER_REGISTRY.register("base")
class InProcess:
    """All copies in the training process."""

    Options = Component

    @staticmethod
    def make(source: EnvSource, num_envs: int, options: Component, seed: int) -> BatchedEnv:
        return source.make(num_envs)
