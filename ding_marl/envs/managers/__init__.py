"""Where the copies of an environment run."""

from ding_marl.config.options import incidental
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.copies import Copies
from ding_marl.envs.managers import subprocess as subprocess
from ding_marl.envs.managers.options import ManagerOptions
from ding_marl.envs.restarts import ADVICE
from ding_marl.envs.source import EnvSource
from ding_marl.registry import ENV_MANAGER_REGISTRY


class InProcessOptions(ManagerOptions):
    step_timeout: float | None = incidental(
        None,
        "Seconds that one step of all copies may take. Default: no limit, but a note after 60; in processes "
        "of their own, 60.",
        gt=0,
    )


@ENV_MANAGER_REGISTRY.register("base")
class InProcess:
    """All copies in the training process."""

    Options = InProcessOptions

    @staticmethod
    def make(source: EnvSource, num_envs: int, options: InProcessOptions, seed: int) -> BatchedEnv:
        if options.process_per_copy:
            given = {key: value for key, value in options.arguments().items() if value is not None}
            return subprocess.SubprocessEnvs.make(
                source, num_envs, subprocess.SubprocessOptions(**given), seed
            )
        if source.batched:
            options.refuse_unused(
                "the copies of a batched environment cannot be rebuilt singly", "max_restarts"
            )
        env = source.make(num_envs)
        if isinstance(env, Copies):
            env.crash_advice = ADVICE
        return env
