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
            return _in_workers(source, num_envs, options, seed)
        if source.batched:
            options.refuse_unused(
                "the copies of a batched environment cannot be rebuilt singly", "max_restarts"
            )
        env = source.make(num_envs)
        if isinstance(env, Copies):
            env.crash_advice = ADVICE
        return env


class AutoOptions(InProcessOptions):
    worker_num: int | None = incidental(
        None, "Worker processes, or 0 for none. Default: chosen by timing a few steps.", ge=0
    )


@ENV_MANAGER_REGISTRY.register("auto")
class Auto:
    """In workers where that is faster, and otherwise in the training process."""

    Options = AutoOptions

    @staticmethod
    def make(source: EnvSource, num_envs: int, options: AutoOptions, seed: int) -> BatchedEnv:
        return (_in_workers if options.worker_num else InProcess.make)(source, num_envs, options, seed)


def _in_workers(source: EnvSource, num_envs: int, options: InProcessOptions, seed: int) -> BatchedEnv:
    given = {key: value for key, value in options.arguments().items() if value not in (None, 0)}
    return subprocess.SubprocessEnvs.make(source, num_envs, subprocess.SubprocessOptions(**given), seed)
