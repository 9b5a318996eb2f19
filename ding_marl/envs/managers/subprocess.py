"""Copies of an environment in worker processes that write into shared memory.

Lambdas, and classes defined in a script or a notebook, travel to the workers by value.
"""

import contextlib
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from ding_marl.children import Child, ChildExited, ChildFailed, ChildSilent
from ding_marl.config import Component, option
from ding_marl.config.imports import file_modules
from ding_marl.data import tree
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.managers import shared
from ding_marl.envs.managers.worker import main
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError, EnvError
from ding_marl.machine import cpu_allowance
from ding_marl.registry import ENV_MANAGER_REGISTRY

_START_SECONDS = 120  # at least; a worker imports the environment's packages first
_CLOSE_SECONDS, _GRACE_SECONDS = 3, 5


class SubprocessOptions(Component):
    worker_num: int | None = option(None, "Worker processes. Default: one for each CPU.", ge=1)
    step_timeout: float = option(60, "Seconds that a worker may take over one step of its copies.", gt=0)


@ENV_MANAGER_REGISTRY.register("subprocess")
class SubprocessEnvs(BatchedEnv):
    Options = SubprocessOptions

    @classmethod
    def make(cls, source: EnvSource, num_envs: int, options: SubprocessOptions, seed: int) -> BatchedEnv:
        if source.batched:
            raise ConfigError(
                "This environment is already batched, so workers would only slow it. "
                "Set env_manager.type=base."
            )
        return cls(source, num_envs, options, seed)

    def __init__(self, source: EnvSource, num_envs: int, options: SubprocessOptions, seed: int) -> None:
        super().__init__(source.spec, num_envs)
        self._timeout = options.step_timeout
        self._workers: list[_Worker] = []
        try:
            pickled_source = cloudpickle.dumps(source)
        except Exception as error:
            raise ConfigError(
                f"The environment's factory cannot be sent to a worker: {error}. "
                "Make such objects inside the factory, or set env_manager.type=base."
            ) from error
        record = (self.observed, self.outcome, self.spec.allocate_actions(num_envs), np.zeros(num_envs, bool))
        # A mapped file, since multiprocessing's shared memory starts a helper process that outlives the run.
        handle, name = tempfile.mkstemp(
            prefix="ding-marl-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        )
        self._file = Path(name)
        # Where workers can inherit the open file it needs no name, so even a killed run leaves nothing.
        inherited = (handle,) if os.name == "posix" else ()
        if inherited:
            self._remove_file()
        self._lease = source.lease(num_envs)
        try:
            with os.fdopen(handle, "r+b", closefd=False) as file:
                file.write(bytes(shared.size_of(record)))  # written, so that a full device fails here
                file.flush()
                views = shared.lay_out(record, mmap.mmap(file.fileno(), 0))
            tree.assign(views, ..., record)
            self.observed, self.outcome, self._actions, self._active = views
            count = min(options.worker_num or cpu_allowance(), num_envs)
            for number, copies in enumerate(np.array_split(np.arange(num_envs), count)):
                span = slice(int(copies[0]), int(copies[-1]) + 1)
                self._workers.append(_Worker(number, span, inherited))
            memory = handle if inherited else name
            for number, worker in enumerate(self._workers):
                worker.send((sys.path, file_modules(), pickled_source, self._lease.numbers[worker.span]))
                worker.send((memory, num_envs, worker.span, [seed, number]))
            self._replies(self._workers, max(self._timeout, _START_SECONDS))
        except BaseException as error:
            self.close()
            if isinstance(error, EnvError | OSError):
                raise ConfigError(f"The workers could not start. {error}") from None
            raise
        finally:
            os.close(handle)
            self._remove_file()

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        asked = []
        for worker in self._workers:
            theirs = (indices >= worker.span.start) & (indices < worker.span.stop)
            if theirs.any():
                worker.send(("reset", (indices[theirs] - worker.span.start).tolist(), seeds[theirs].tolist()))
                asked.append(worker)
        self._replies(asked, self._timeout)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        tree.assign((self._actions, self._active), ..., (list(actions), active))
        for worker in self._workers:
            worker.send(("step",))
        info: dict[str, np.ndarray] = {}
        for worker, reply in zip(self._workers, self._replies(self._workers, self._timeout)):
            for name, values in reply.items():
                info.setdefault(name, np.full(self.num_envs, np.nan))[worker.span] = values
        return info

    def close(self) -> None:
        for worker in self._workers:
            worker.ask_to_stop()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for worker in self._workers:
            worker.end(deadline - time.monotonic())
        self._workers = []
        self._lease.release()
        self._remove_file()

    def _replies(self, workers: Sequence["_Worker"], seconds: float) -> list[Any]:
        return [worker.reply(seconds) for worker in workers]

    def _remove_file(self) -> None:
        with contextlib.suppress(OSError):  # Windows refuses while it is mapped
            self._file.unlink()


class _Worker(Child):
    def __init__(self, number: int, span: slice, inherited: tuple[int, ...]) -> None:
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        super().__init__(main, _GRACE_SECONDS, env=one_thread | os.environ, pass_fds=inherited)
        self.span, self._name = span, f"Worker {number} (env copies {span.start} to {span.stop - 1})"

    def reply(self, seconds: float) -> Any:
        try:
            return self.receive(seconds)
        except ChildFailed as error:
            raise EnvError(f"{self._name} failed.\n{error}") from None
        except ChildExited as error:
            raise EnvError(f"{self._name} {error}: the environment crashed, exited or was killed.") from None
        except ChildSilent as stack:
            self.end()
            where = f"It was here:\n{stack}" if str(stack) else ""
            raise EnvError(
                f"{where}{self._name} is stuck: no answer in {seconds:g} s. "
                "If it is only slow, raise env_manager.step_timeout."
            ) from None
