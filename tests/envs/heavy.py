"""Simulators that are jealous or fragile. No PyTorch here, since workers import this file."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.envs.toys import Scripted, Turns


class Licensed(Scripted):
    """An open copy holds the file `folder/port`, which no other may. It pays its port, and `bonus`."""

    def __init__(self, folder, port=0, bonus=0):
        super().__init__(reward=lambda env, agent: (port + bonus) * (agent == "a"))
        self.seat = Path(folder, str(port))
        self.seat.touch(exist_ok=False)

    def close(self):
        self.seat.unlink()


class Fragile(Scripted):
    """Sees [seed % 1000, t]. Crashes at step `at` of each episode whose seed is a multiple of `every`."""

    def __init__(self, how="raise", every=3, at=2, **script):
        ours = dict(length=4, observe=lambda env, agent: np.float32([env.seed % 1000, env.t]))
        super().__init__(**ours | dict(info=lambda env, agent: {"t": env.t}) | script)
        self.how, self.every, self.at, self.broken = how, every, at, False

    def reset(self, seed=None, options=None):
        assert not self.broken
        return self._survived(super().reset(seed))

    def step(self, actions):
        return self._survived(super().step(actions))

    def _survived(self, result):
        # Not with the seed 0, which is the inspected copy's.
        if self.seed and self.seed % self.every == 0 and self.t == self.at:
            self.broken = True
            if self.how == "die":
                os._exit(9)
            if self.how == "block":
                time.sleep(600)
            raise OSError(f"lost the simulator on seed {self.seed}")
        return result


def cue_game(folder, every):
    """Each agent earns 1 for naming its cue, three times. A helper process is listed in `folder`."""

    def observe(env, agent):
        return np.eye(2, dtype=np.float32)[cue(env, agent, env.t)]

    def cue(env, agent, t):
        return env.seed >> (4 + 2 * t + env.number(agent)) & 1

    def reward(env, agent):
        return float(env.actions[agent] == cue(env, agent, env.t - 1))

    env = Fragile("die", every, length=3, observe=observe, reward=reward, terminates=True)
    helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    Path(folder, str(helper.pid)).touch()
    env.close = lambda: (helper.kill(), helper.wait())
    return env


ENGINE = {"ticks": 0, "owner": None}


class Embedded(Scripted):
    """Drives the one engine of its process, and pays 1 a step while it has that to itself."""

    def __init__(self, how="shares"):
        super().__init__(
            length=4,
            observe=lambda env, agent: np.float32([0, ENGINE["ticks"]]),
            reward=lambda env, agent: (agent == "a") * (ENGINE["ticks"] == env.t),
        )
        if how == "refuses" and ENGINE["owner"]:
            raise RuntimeError("the engine is taken")
        self.how, ENGINE["owner"] = how, self

    def reset(self, seed=None, options=None):
        ENGINE.update(ticks=0, owner=self)
        return super().reset(seed)

    def step(self, actions):
        if ENGINE["owner"] is not self and self.how == "hangs":
            time.sleep(600)
        if ENGINE["owner"] is not self and self.how == "dies":
            os._exit(9)
        ENGINE["ticks"] += 1
        return super().step(actions)

    def close(self):
        ENGINE["owner"] = None


def seeding_the_global_generator():
    def observe(env, agent):
        if env.t == 0:
            np.random.seed(env.seed)
        return np.random.random(2).astype(np.float32)

    return Scripted(observe=observe)


def repeating_by_luck():
    """Ignores its seed. Its first episodes happen to be alike, as if only company changed them."""
    episodes = iter([0, 0, 0, 1, 0, 1, 1] + [0] * 99)

    def observe(env, agent):
        env.draw = next(episodes) if env.t == 0 else env.draw
        return np.float32([env.draw, 0])

    return Scripted(agents=["a"], observe=observe)


class PayingAtLast(Turns):
    """Its own last() pays 5 more than `rewards` says."""

    def last(self, observe=True):
        observation, reward, *rest = super().last(observe)
        return observation, reward + 5, *rest


def dawdling():
    return Scripted(reward=lambda env, agent: time.sleep(0.005) or 0.0)


def gambler():
    """Draws from the global generators when it is made, and at every step."""
    bias = np.random.random()
    return Scripted(reward=lambda env, agent: bias + np.random.random() + random.random())
