"""An environment whose observations say which episode and step they are from, and ways to watch processes."""

import os
import time
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces

from tests.tasks import Task


class Tagged(Task):
    """Observations are the episode's tag, its step, and the cue. Episodes of 3 to 7 steps are truncated."""

    truncates = True

    def __init__(self, fail_at=None, trigger=None, pause=None):
        super().__init__()
        self.fail_at, self.trigger, self.pause = fail_at, trigger, pause

    def observation_space(self, agent):
        return spaces.Box(0, 2**20, (2 + self.cues,))

    def reset(self, seed=None, options=None):
        self.tag, self.length = seed % 10**6, 3 + seed % 5
        return super().reset(seed)

    def show(self, agent):
        return np.float32([self.tag, self.t, *super().show(agent)])

    def step(self, actions):
        if self.t == self.fail_at:
            raise ValueError("the crane fell over")
        if self.pause and Path(self.pause).exists():
            time.sleep(0.01)
        if self.trigger and self.t == 1:
            try:
                Path(self.trigger).unlink()  # only one process can
            except FileNotFoundError:
                pass
            else:
                os._exit(9)
        return super().step(actions)


class Paced(Task):
    """Slow enough, without using the CPU, for a run to be stopped before it ends."""

    def step(self, actions):
        time.sleep(0.02)
        return super().step(actions)


def tags_and_steps(observed):
    own = np.asarray(observed.obs[0][0])[..., 0, :]
    return own[..., 0], own[..., 1]


def check_transitions(batch):
    """Each valid step leads to the next step of its own episode."""
    valid = np.asarray(batch.steps.valid)
    (tag, t), (next_tag, next_t) = tags_and_steps(batch.observed), tags_and_steps(batch.next_observed())
    assert valid.any() and (tag[:-1] == next_tag)[valid].all() and (t[:-1] + 1 == next_t)[valid].all()


def wait_until(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.1)


def living(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    return [process for process in processes if alive(process)]
