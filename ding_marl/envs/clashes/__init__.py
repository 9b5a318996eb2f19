"""Finding out whether two copies of an environment can be open together, and how long a step takes.

One copy plays alone, and then again while a second takes turns with it. They clash if that fails, hangs or
changes the first one's episode. It all happens in other processes, so the probe leaves no trace in the run.
"""

import contextlib
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ding_marl.envs.clashes.host import Host, Moment, OutOfTime, Trouble
from ding_marl.envs.managers.sending import pack
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError

_SEED, _OTHER_SEED = 1, 2
_STEPS, _EPISODE_SECONDS = 20, 1  # each trial stops at either
_PATIENCE_ALONE, _LEAST_PATIENCE, _SLOWDOWN = 120, 5, 10
_ROUNDS, _ROUNDS_SECONDS = 4, 2  # of confirming a difference; they stop at either


class Clash(NamedTuple):
    reason: str
    between_processes: bool  # so that a process for each copy does not help

    def in_words(self) -> str:
        if self.between_processes:
            return (
                f"Copies of this environment clash, even in separate processes: {self.reason}. If each needs "
                "its own port, file or licence, set env.copy_arg to the factory's argument that chooses it. "
                "If only one can exist, set env.collector_env_num=1 and env.evaluator_env_num=0."
            )
        return f"Copies of this environment clash in one process: {self.reason}."


class Probed(NamedTuple):
    clash: Clash | None = None
    step_seconds: float | None = None


class Unsure(Exception):
    """The probe could not be made. The message is a note for the user."""

    def __init__(self, why: str) -> None:
        super().__init__(
            f"Whether copies clash in one process was not checked, because {why}. Set "
            "env_manager.process_per_copy to true if they do, or to false."
        )


def find_clash(source: EnvSource, seconds: float = math.inf) -> Clash | None:
    return probe(source, seconds).clash


def probe(source: EnvSource, seconds: float = math.inf, only_time: bool = False) -> Probed:
    """`source` is not batched. Its inspected copy is closed."""
    try:
        parcel = pack(source)
    except ConfigError as error:
        raise Unsure(f"the factory cannot be sent to another process ({error.__cause__})") from None
    lease, deadline = source.lease(2), time.monotonic() + seconds
    timings: list[float] = []

    def meet(apart: bool) -> str | None:
        with contextlib.ExitStack() as stack:
            shares = [lease.numbers[:1], lease.numbers[1:]] if apart else [lease.numbers]
            hosts = [stack.enter_context(contextlib.closing(Host(parcel, each, deadline))) for each in shares]
            meeting = _Meeting(hosts[0], hosts[-1])
            timings.append(meeting.play_alone())
            return None if only_time else meeting.play_together()

    try:
        if (reason := meet(apart=False)) is None:
            return Probed(None, timings[0])
    except OutOfTime:
        raise Unsure("time ran out") from None
    except Trouble as trouble:
        raise Unsure(f"a single copy in another process {trouble}") from None
    else:
        return Probed(_confirmed(reason, meet), timings[0])
    finally:
        lease.release()


def _confirmed(reason: str, meet: Callable[[bool], str | None]) -> Clash | None:
    """A simulator that crashes now and then may have done so by chance, so it must happen again."""
    with contextlib.suppress(OutOfTime, Trouble):
        if meet(False) is None:
            return None
        if (apart := meet(True)) is not None:
            return Clash(apart, between_processes=True)
    return Clash(reason, between_processes=False)


class _Meeting:
    def __init__(self, first: Host, second: Host) -> None:
        self._first, self._second = first, second
        self._patience: float = _PATIENCE_ALONE

    def play_alone(self) -> float:
        """Gives the seconds that a step takes, with its share of a reset if the episode ended."""
        self._first.ask(self._patience, "open", "first")
        self._starting, self._first.slowest = self._first.slowest, 0
        self._alone = alone = self._trial(_SEED, _STEPS, seconds=_EPISODE_SECONDS)
        steps = len(alone) - 1
        other = self._trial(_OTHER_SEED, steps)  # so that a seed which crashes is not taken for a clash
        again = self._trial(_SEED, steps)
        self._repeats = again == alone
        # The quicker of the two, since other work on the machine only ever adds time.
        return min(
            sum(moment.seconds for moment in trial[not trial[-1].done :]) / (len(trial) - 1)
            for trial in (other, again)
        )

    def play_together(self) -> str | None:
        """How the copies clash, if they do."""
        alone, steps, repeats, starting = self._alone, len(self._alone) - 1, self._repeats, self._starting
        try:
            if not self._second.ask(max(_LEAST_PATIENCE, _SLOWDOWN * starting), "open", "second"):
                return None  # the factory returns one object, for which a run has an error of its own
        except Trouble as trouble:
            return f"opening a second {trouble}"
        self._patience = max(_LEAST_PATIENCE, _SLOWDOWN * self._first.slowest)
        try:
            if self._trial(_SEED, steps, accompanied=True) == alone or not repeats:
                return None
            # An environment that ignores its seed may repeat itself by luck, but not many times over.
            enough = time.monotonic() + _ROUNDS_SECONDS
            for _ in range(_ROUNDS):
                if self._trial(_SEED, steps) != alone or self._trial(_SEED, steps, accompanied=True) == alone:
                    return None
                if time.monotonic() > enough:
                    break
        except Trouble as trouble:
            return f"with two open, one {trouble}"
        return "stepping one changes the episode of another"

    def _trial(
        self, seed: int, steps: int, accompanied: bool = False, seconds: float = math.inf
    ) -> list[Moment]:
        """The start of an episode of the first copy."""
        moments = [self._first.ask(self._patience, "play", "first", seed)]
        enough, other = time.monotonic() + seconds, Moment(b"", done=True)
        for step in range(steps):
            if accompanied:
                # The second begins again midway, as copies do whose episodes differ in length.
                if other.done or step == steps // 2:
                    self._second.ask(self._patience, "play", "second", _OTHER_SEED)
                other = self._second.ask(self._patience, "play", "second", None)
            moments.append(self._first.ask(self._patience, "play", "first", None))
            if moments[-1].done or time.monotonic() > enough:
                break
        return moments
