"""Copies of an environment in worker processes that write into shared memory."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.children import Child, ChildExited, ChildFailed, ChildSilent
from ding_marl.config import option
from ding_marl.config.options import incidental
from ding_marl.data import Observed, tree
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.managers import bell, shared
from ding_marl.envs.managers.options import ManagerOptions
from ding_marl.envs.managers.sending import pack
from ding_marl.envs.managers.worker import main
from ding_marl.envs.players import Player
from ding_marl.envs.restarts import ADVICE, Crash
from ding_marl.envs.source import EnvSource
from ding_marl.envs.variants import Mixture
from ding_marl.errors import ConfigError, EnvError
from ding_marl.machine import cpu_allowance
from ding_marl.processes import spread_over_cpus
from ding_marl.registry import ENV_MANAGER_REGISTRY

_START_SECONDS = 120  # at least; a worker imports the environment's packages first
_CLOSE_SECONDS, _GRACE_SECONDS = 3, 5


class SubprocessOptions(ManagerOptions):
    worker_num: int | None = option(None, "Worker processes. Default: one for each CPU.", ge=1)
    step_timeout: float = incidental(60, "Seconds that a worker may take over one step of its copies.", gt=0)


@ENV_MANAGER_REGISTRY.register("subprocess")
class SubprocessEnvs(BatchedEnv):
    Options = SubprocessOptions

    @classmethod
    def make(cls, source: EnvSource, num_envs: int, options: SubprocessOptions, seed: int) -> BatchedEnv:
        if source.batched:
            raise ConfigError(
                "This environment is already batched, so workers would only slow it. "
                "Set env_manager.type=base, and remove env_manager.process_per_copy."
            )
        return cls(source, num_envs, options, seed)

    def __init__(self, source: EnvSource, num_envs: int, options: SubprocessOptions, seed: int) -> None:
        super().__init__(source.spec, num_envs)
        self._timeout = options.step_timeout
        self._workers: list[_Worker] = []
        self._parcel, self._seed = pack(source), seed
        self._seeds, self._mixture = np.zeros(num_envs, np.int64), Mixture()
        self.crashes: list[Crash] | None = None
        flags = np.zeros((2, num_envs), bool)
        record = (self.observed, self.outcome, self.spec.allocate_actions(num_envs), *flags)
        self._held = contextlib.ExitStack()
        try:
            lease = source.lease(num_envs)
            self._held.callback(lease.release)
            self._numbers = lease.numbers
            self._memory, views = self._held.enter_context(shared.block(record))
            self.observed, self.outcome, self._actions, self._active, self._busy = views
            count = (
                num_envs if options.process_per_copy else min(options.worker_num or cpu_allowance(), num_envs)
            )
            for number, copies in enumerate(np.array_split(np.arange(num_envs), count)):
                self._workers.append(
                    _Worker(number, slice(int(copies[0]), int(copies[-1]) + 1), self._memory)
                )
            self._start(self._workers)
        except BaseException as error:
            self.close()
            if isinstance(error, EnvError | OSError):
                raise ConfigError(f"The workers could not start. {error}") from None
            raise

    def set_variants(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._seeds[indices], asked = seeds, []
        for worker in self._workers:
            theirs = (indices >= worker.span.start) & (indices < worker.span.stop)
            if theirs.any():
                copies = (indices[theirs] - worker.span.start).tolist()
                episodes = tuple(self._mixture), copies, seeds[theirs].tolist()
                worker.send(("reset", self.crashes is not None, *episodes))
                asked.append(worker)
        for worker in asked:
            self._result(worker)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        tree.assign((self._actions, self._active), ..., (list(actions), active))
        for worker in self._workers:
            worker.step(self.crashes is not None)
        info: dict[str, np.ndarray] = {}
        for worker in self._workers:
            for name, values in self._result(worker).items():
                info.setdefault(name, np.full(self.num_envs, np.nan))[worker.span] = values
        return info

    def controlled_by(self, name: str, agents: Sequence[Any]) -> Player:
        return _InWorkers(self, (name, list(agents)))

    def ask_each(self, request: Callable[[slice], tuple]) -> list[Any]:
        """Each worker's answer to the `request` for its copies."""
        for worker in self._workers:
            worker.send(request(worker.span))
        return [worker.reply(self._timeout)[0] for worker in self._workers]

    def rebuild(self, copy: int) -> slice:
        worker = next(each for each in self._workers if copy < each.span.stop)
        # A copy that has a process to itself gets a new one, since a library's state may be spoiled.
        if not worker.has_ended() and worker.span.stop - worker.span.start > 1:
            worker.send(("rebuild", True, copy - worker.span.start))
            self._wait_until_ready(worker)
            return slice(copy, copy + 1)
        worker.ask_to_stop()
        worker.end(_CLOSE_SECONDS)
        self._busy[worker.span] = False
        self._workers[worker.number] = new = _Worker(
            worker.number, worker.span, self._memory, worker.forerunners + 1
        )
        self._start([new])
        return new.span

    def close(self) -> None:
        with self._held:
            for worker in self._workers:
                worker.ask_to_stop()
            deadline = time.monotonic() + _CLOSE_SECONDS
            for worker in self._workers:
                worker.end(deadline - time.monotonic())
            self._workers = []

    def _start(self, workers: Sequence["_Worker"]) -> None:
        for worker in workers:
            # A successor draws afresh, or a crash that came from a global generator would come again.
            seed = [self._seed, worker.number] + [worker.forerunners] * (worker.forerunners > 0)
            worker.begin(
                self._parcel, self._numbers[worker.span], self._memory, self.num_envs, worker.span, seed
            )
        for worker in workers:
            self._wait_until_ready(worker)
        spread_over_cpus([worker.process.pid for worker in self._workers])

    def _wait_until_ready(self, worker: "_Worker") -> None:
        try:
            worker.reply(max(self._timeout, _START_SECONDS))
        except EnvError:
            worker.end(_CLOSE_SECONDS)
            raise

    def _result(self, worker: "_Worker") -> Mapping[str, np.ndarray]:
        """The numbers to log from a worker's reset or step."""
        first = worker.span.start
        try:
            info, crashes = worker.reply(self._timeout)
        except _Lost as error:
            crash = Crash(first, str(error), in_a_call=False)
            for copy in (first + np.flatnonzero(self._busy[worker.span])).tolist():
                crash = Crash(
                    copy, f"{error}\nIt was in env copy {copy}. The episode's seed was {self._seeds[copy]}."
                )
            if self.crashes is None:
                raise EnvError(f"{crash.message} {ADVICE}") from None
            self.crashes.append(crash)
            return {}
        if self.crashes is not None:
            self.crashes += [crash._replace(copy=first + crash.copy) for crash in crashes]
        return info


class _InWorkers:
    """A controller that each worker makes for its own copies."""

    def __init__(self, envs: SubprocessEnvs, controller: tuple[str, list[Any]]) -> None:
        self._envs, self._controller = envs, controller
        self._seeds = np.full(envs.num_envs, -1)  # of the episodes that have begun since the last step

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._seeds[indices] = seeds

    def forget(self, agents: np.ndarray) -> None:
        pass

    def act(self, observed: Observed) -> list[np.ndarray]:
        parts = self._envs.ask_each(
            lambda span: (
                "control",
                False,
                self._controller,
                self._seeds[span].tolist(),
                observed.acts[span].tolist(),
            )
        )
        self._seeds[:] = -1
        return [np.concatenate(group) for group in zip(*parts)]


class _Lost(EnvError):
    """A worker died, or was stuck and has been killed."""


class _Worker(Child):
    def __init__(self, number: int, span: slice, memory: int | str, forerunners: int = 0) -> None:
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        ours, self._their_end = bell.wire()
        self._bell = bell.Bell(ours)
        inherited = [each for each in (memory, self._their_end) if isinstance(each, int)]
        with contextlib.ExitStack() as stack:
            if self._their_end is not None:
                stack.callback(os.close, self._their_end)
            super().__init__(
                main, _GRACE_SECONDS, own_group=True, env=one_thread | os.environ, pass_fds=inherited
            )
        self.number, self.span, self.forerunners = number, span, forerunners
        self._name = f"Worker {number} (env copies {span.start} to {span.stop - 1})"

    def begin(self, *arguments: Any) -> None:
        super().send((self._their_end, *arguments))

    def send(self, request: Any) -> None:
        super().send(request)
        self._bell.ring(bell.MESSAGE)

    def step(self, survives: bool) -> None:
        if self._bell.is_wired:
            self._bell.ring(bell.STEP_AND_SURVIVE if survives else bell.STEP)
        else:
            self.send(("step", survives))

    def ask_to_stop(self) -> None:
        self._bell.close()
        super().ask_to_stop()

    def reply(self, seconds: float) -> Any:
        if (rung := self._bell.wait(seconds)) == bell.DONE:
            return {}, ()
        try:
            found = self.receive(0 if rung is None else seconds)
            if rung is None:  # it came at the last moment
                self._bell.wait(seconds)
            return found
        except ChildFailed as error:
            raise EnvError(f"{self._name} failed.\n{error}") from None
        except ChildExited as error:
            raise _Lost(f"{self._name} {error}: the environment crashed, exited or was killed.") from None
        except ChildSilent as stack:
            self.end()
            where = f"It was here:\n{stack}" if str(stack) else ""
            raise _Lost(
                f"{where}{self._name} is stuck: no answer in {seconds:g} s. "
                "If it is only slow, raise env_manager.step_timeout."
            ) from None
