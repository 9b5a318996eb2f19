"""Steps with a teacher's advice: where they are kept, and how a recording becomes some."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ding_marl.data import Batch
from ding_marl.data.replay import Replay, ReplayOptions
from ding_marl.data.store import row_bytes
from ding_marl.envs.recordings import episode_files
from ding_marl.envs.recordings.playback import Playback, RecordedPlayer
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.errors import ConfigError, notice
from ding_marl.machine import format_bytes, free_memory
from ding_marl.middleware.lesson import Lesson
from ding_marl.middleware.rollouts import Played, Quota, Rollouts, allocate_rollout
from ding_marl.policy import Policy
from ding_marl.policy.acting import NetworkPlayer, to_device

_MOST_RELABELLED, _MOST_BYTES = 100_000, 2**30
_WITH_MEMORY, _WITHOUT = (32, 12), (4, 64)  # the steps in a chunk, and the chunks in a batch


class Demonstrations:
    """A replay whose steps hold the actions that were taken, and then those that the teacher advised."""

    def __init__(self, policy: Policy, recorded: int, relabelled: int, seed: np.random.SeedSequence) -> None:
        """It has room for that many steps of each kind."""
        self._device, self._groups = policy.device, len(policy.spec.groups)
        length, self._batch_size = _WITH_MEMORY if policy.acting.memory_size else _WITHOUT
        template = allocate_rollout(policy.acting, 1, policy.env_options.collector_env_num)
        template = _with_advice(template._replace(advice=template.steps.action))
        size = row_bytes(template)
        # Chunks repeat some rows, to refresh a memory and to end on what the last step led to.
        capacity = 2 * recorded + min(2 * relabelled, _MOST_RELABELLED, _MOST_BYTES // size) + 1
        if capacity * size > free_memory() / 2:
            raise ConfigError(
                f"The teacher's steps need {format_bytes(capacity * size)}, but only "
                f"{format_bytes(free_memory())} of memory is free. Put fewer episodes in teacher.data."
            )
        self._replay = Replay(
            ReplayOptions(type="uniform", replay_buffer_size=capacity), template, length, seed
        )

    def add(self, rollout: Batch) -> None:
        self._replay.add(_with_advice(rollout))

    def can_sample(self) -> bool:
        return len(self._replay) > 0

    def sample(self) -> tuple[Batch, list[Tensor]]:
        batch = to_device(self._replay.sample(self._batch_size, 0), self._device)
        taken, advice = batch.steps.action[: self._groups], batch.steps.action[self._groups :]
        return batch._replace(steps=batch.steps._replace(action=taken)), advice

    def state_dict(self) -> dict[str, Any]:
        return self._replay.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._replay.load_state_dict(state)


@dataclasses.dataclass
class Survey:
    """What a first reading of a recording found."""

    steps: int = 0
    is_whole: bool = False  # values can be learned from it
    has_masks: bool = False  # some action was illegal
    score: dict[str, Any] | None = None


def survey(folder: str, policy: Policy) -> Survey:
    """Refuses a recording that cannot be learned from."""
    found, (playback, played), episodes = Survey(), played_back(folder, policy), []
    for rollout, ended in played:
        found.steps += int(rollout.steps.valid.sum())
        found.has_masks |= has_masks(rollout)
        episodes += [] if ended is None else [ended]
    if idle := [agent for agent, has in zip(policy.spec.agents, playback.have_acted) if not has]:
        raise ConfigError(
            f"The agents {idle} never act in the recording '{folder}'. Record them too, or leave them "
            "out of env.team."
        )
    lacks = [f"'{path}' lacks {what}" for what, path in playback.lacks.items()]
    lacks += ["it holds no `info`"] * bool(policy.env_options.info_keys)
    if lacks and policy.off_policy:
        notice(f"The recording is imitated, but not replayed, since {' and '.join(lacks)}.")
    found.is_whole = not lacks
    found.score = None if "rewards" in playback.lacks else Episodes.join(episodes).summary()
    return found


def played_back(folder: str, policy: Policy) -> tuple[Playback, Iterator[Played]]:
    """The recording, and its rollouts of whole episodes, which are shaped as the collector's are."""
    options, copies = policy.env_options, policy.env_options.collector_env_num
    files = episode_files(Path(folder), policy.spec, options.action_bins is not None)
    playback = Playback(files, policy.spec, copies)
    runner, player = Runner(playback, options), NetworkPlayer(policy.acting, copies)

    def play(first: int) -> Played:
        rollouts = Rollouts(player, runner, Quota(copies, 32, min(copies, len(files) - first)))
        rollouts.lesson = Lesson(RecordedPlayer(playback), copies)
        return rollouts.play(0)

    return playback, map(play, range(0, len(files), copies))


def has_masks(rollout: Batch) -> bool:
    return not all(mask[:-1][rollout.steps.valid].all() for mask in rollout.observed.mask if mask is not None)


def _with_advice(rollout: Batch) -> Batch:
    steps = rollout.steps
    return rollout._replace(steps=steps._replace(action=[*steps.action, *(rollout.advice or ())], info=None))
