"""Where the copies of an environment run."""

from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.copies import Copies
from ding_marl.envs.managers import subprocess as subprocess
from ding_marl.envs.managers.options import ManagerOptions
from ding_marl.envs.restarts import ADVICE
from ding_marl.envs.source import EnvSource
from ding_marl.registry import ENV_MANAGER_REGISTRY


@ENV_MANAGER_REGISTRY.register("base")
class InProcess:
    """All copies in the training process."""

    Options = ManagerOptions

    @staticmethod
    def make(source: EnvSource, num_envs: int, options: ManagerOptions, seed: int) -> BatchedEnv:
        if source.batched:
            options.refuse_unused(
                "the copies of a batched environment cannot be rebuilt singly", "max_restarts"
            )
        env = source.make(num_envs)
        if isinstance(env, Copies):
            env.crash_advice = ADVICE
        return env
