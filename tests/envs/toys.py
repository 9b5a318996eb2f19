"""Small environments, one for each API. No PyTorch here, since workers import this file."""

import os
import sys
import time

import numpy as np
from gymnasium import Env, spaces
from pettingzoo import AECEnv, ParallelEnv

from ding_marl.envs import BatchedEnv, EnvSpec


def box(*shape, dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, shape, dtype)


def each(value, agents):
    return value if isinstance(value, dict) else dict.fromkeys(agents, value)


class Scripted(ParallelEnv):
    """Agent number i sees [i + 1, t] and earns i + 1, unless `observe`, `reward` or `info` say otherwise.

    Those take (env, agent). `lives` gives an agent's steps of joining and dying. Every action is
    checked against its space, and kept in `received`.
    """

    metadata = {"name": "scripted"}

    def __init__(
        self,
        agents=("a", "b"),
        length=3,
        observation=box(2),  # noqa: B008
        action=spaces.Discrete(3),  # noqa: B008
        observe=lambda env, agent: np.array([env.number(agent), env.t], np.float32),
        reward=lambda env, agent: env.number(agent),
        info=lambda env, agent: {},
        state=None,
        lives=None,
        terminates=False,
        received=None,
    ):
        self.possible_agents = list(agents)
        self.length, self.terminates, self.lives = length, terminates, lives or {}
        self.observation_spaces, self.action_spaces = each(observation, agents), each(action, agents)
        self._observe, self._reward, self._info, self._state = observe, reward, info, state
        self.received = [] if received is None else received

    def number(self, agent):
        return self.possible_agents.index(agent) + 1

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def state(self):
        return self._state(self) if self._state else super().state()

    def reset(self, seed=None, options=None):
        self.t, self.seed, self.rng, self.actions = 0, seed, np.random.default_rng(seed), {}
        self.agents = self._living()
        return self._ask(self._observe, self.agents), self._ask(self._info, self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_spaces[agent].contains(action) for agent, action in actions.items()), actions
        self.received.append(actions)
        self.t, self.actions = self.t + 1, actions
        living, over = self._living(), self.t == self.length
        told = self.agents + [agent for agent in living if agent not in self.agents]
        self.agents = [] if over else living
        return (
            self._ask(self._observe, told),
            self._ask(self._reward, told),
            {agent: agent not in living or (over and self.terminates) for agent in told},
            dict.fromkeys(told, over),
            self._ask(self._info, told),
        )

    def _living(self):
        spans = {agent: self.lives.get(agent, (0, np.inf)) for agent in self.possible_agents}
        return [agent for agent, (joins, dies) in spans.items() if joins <= self.t < dies]

    def _ask(self, function, agents):
        order = self.rng.permutation(len(agents))  # nothing may depend on a dict's order
        return {agents[i]: function(self, agents[i]) for i in order}


def noisy(scale=1.0, length=5):
    """Everything depends on the seed, and rewards on the actions."""
    return Scripted(
        length=length,
        observe=lambda env, agent: env.rng.normal(size=2).astype(np.float32),
        reward=lambda env, agent: scale * (env.actions[agent] + env.rng.random()),
        info=lambda env, agent: {"t": env.t, "action_mask": np.arange(3) != env.t % 3},
        state=lambda env: np.array([env.t, env.seed % 7.0]),
    )


def paying(pay=0, bonus=0):
    return Scripted(reward=lambda env, agent: (pay + bonus) * (agent == "a"), state=lambda env: [env.t, 5.0])


def eventful():
    """Two groups, an image, masks, a state, info, and a death whose step depends on the seed."""

    def observe(env, agent):
        if agent == "c":
            return env.rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        env.lives = {"b": (0, 1 + env.seed % 6)}
        return env.rng.normal(size=2)

    return Scripted(
        "abc",
        5,
        observation=dict(a=box(2), b=box(2), c=spaces.Box(0, 255, (8, 8, 3), np.uint8)),
        action=dict(a=spaces.Discrete(3), b=spaces.Discrete(3), c=spaces.Box(0, 1, (2,))),
        observe=observe,
        reward=lambda env, agent: np.sum(env.actions[agent]) + env.rng.random(),
        info=lambda env, agent: {"t": env.rng.random(), "action_mask": np.arange(3) != env.t % 3},
        state=lambda env: env.rng.normal(size=3),
    )


def faulty(how):
    def misbehave(env, agent):
        if env.t == 2:
            if how == "raise":
                raise OSError("no fuel")
            {"exit": lambda: sys.exit(3), "crash": lambda: os._exit(4), "block": lambda: time.sleep(600)}[
                how
            ]()
        return 0

    return Scripted(reward=misbehave)


def duel():
    """Zero-sum: the higher number wins."""
    return Scripted(
        reward=lambda env, agent: np.sign(2 * env.actions[agent] - sum(env.actions.values())), terminates=True
    )


class Turns(AECEnv):
    """Players move in turn and see [t]. The last mover wins 1 from the others. `b` may be knocked out."""

    metadata = {"name": "turns"}

    def __init__(self, agents=("a", "b"), length=3, truncates=False, b_out_at=None):
        self.possible_agents, self.render_mode = list(agents), None
        self.length, self.truncates, self.b_out_at = length, truncates, b_out_at

    def observation_space(self, agent):
        return spaces.Dict(observation=box(1), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        mask = np.array([0, agent == self.agent_selection], np.int8)
        return {"observation": np.array([self.t + 1], np.float32), "action_mask": mask}

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, self.possible_agents[:], self.possible_agents[0]
        self.rewards, self._cumulative_rewards = each(0, self.agents), each(0, self.agents)
        self.terminations, self.truncations = each(False, self.agents), each(False, self.agents)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        assert action == 1
        self.t += 1
        self._clear_rewards()
        self._cumulative_rewards[mover] = 0
        if self.t == self.b_out_at:
            self.terminations["b"], self.rewards["b"] = True, -5
        if self.t == self.length:
            self.rewards = each(-1, self.agents) | {mover: 1}
            (self.truncations if self.truncates else self.terminations).update(each(True, self.agents))
        playing = [agent for agent in self.agents if agent == mover or not self.terminations[agent]]
        self.agent_selection = playing[(playing.index(mover) + 1) % len(playing)]
        self._accumulate_rewards()
        self._deads_step_first()


class Single(Env):
    """Sees [t], and earns its action."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return np.array([self.t], np.float32), action, over and self.terminates, over, {}


class Pair(Env):
    """Two agents in tuples. Agent i sees [i + 1, t]; only action t % 3 is legal."""

    observation_space, action_space = spaces.Tuple([box(2)] * 2), spaces.Tuple([spaces.Discrete(3)] * 2)

    def __init__(self, reward=(1, 2), second_dies_at=None, info_each=False):
        self.reward, self.second_dies_at, self.info_each = reward, second_dies_at, info_each

    def observe(self):
        return tuple(np.array([i + 1, self.t], np.float32) for i in range(2))

    def info(self):
        mask = np.arange(3) == self.t % 3
        if self.info_each:
            return [{"action_mask": mask, "t": self.t}] * 2
        return {"action_mask": [mask, mask], "t": self.t}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), self.info()

    def step(self, actions):
        assert len(actions) == 2 and actions[0] == self.t % 3
        self.t += 1
        terminated = [False, self.t >= self.second_dies_at] if self.second_dies_at else False
        return self.observe(), self.reward, terminated, self.t == 3, self.info()


class Grouped:
    """RLlib's grouped form, under the old gym API."""

    member = spaces.Dict(obs=box(1), action_mask=spaces.MultiBinary(2), state=box(1))
    observation_space, action_space = spaces.Tuple([member] * 2), spaces.Tuple([spaces.Discrete(2)] * 2)

    def observe(self):
        return tuple({"obs": [self.t], "action_mask": [i, 1 - i], "state": [99 + self.t]} for i in range(2))

    def reset(self):
        self.t = 0
        return self.observe()

    def step(self, actions):
        assert list(actions) == [1, 0]
        self.t += 1
        return self.observe(), 3.0, self.t == 3, {"_group_rewards": [1.0, 2.0]}


class OldGym:
    """Sees [its seed modulo 1,000, t]."""

    observation_space, action_space = box(2), spaces.Discrete(2)

    def __init__(self, times_out=False):
        self.times_out = times_out

    def seed(self, seed):
        self.seeded = seed % 1000

    def reset(self):
        self.t = 0
        return np.array([self.seeded, 0])

    def step(self, action):
        self.t += 1
        over = self.t == 3
        return np.array([self.seeded, self.t]), 1, over, {"TimeLimit.truncated": over and self.times_out}


class Skirmish:
    """The SMAC interface. The second unit dies after one step, and may then only choose 0."""

    def __init__(self, wins=True):
        self.wins = wins

    def get_env_info(self):
        return dict(n_agents=2, n_actions=3, obs_shape=2, state_shape=1, episode_limit=3)

    def get_obs(self):
        return [np.array([i + 1, self.t]) for i in range(2)]

    def get_state(self):
        return np.array([10.0 * self.t])

    def get_avail_actions(self):
        return [[0, 1, 1], [1, 0, 0] if self.t else [0, 0, 1]]

    def reset(self):
        self.t = 0

    def step(self, actions):
        assert all(type(a) is int and mask[a] for a, mask in zip(actions, self.get_avail_actions()))
        self.t += 1
        if self.t < 3:
            return 2.0, False, {}
        return 2.0, True, {"battle_won": self.wins} | ({} if self.wins else {"episode_limit": True})


class LiteSkirmish(Env):
    """smaclite's mix: Gymnasium's calls, SMAC's masks and state, and one action space that is too narrow."""

    observation_space = spaces.Tuple([box(2)] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
    get_obs, get_state = Skirmish.get_obs, Skirmish.get_state

    def get_avail_actions(self):
        return np.array([[0, 1, 0], [1, 0, 0] if self.t else [0, 0, 1]], np.float64)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return tuple(self.get_obs()), {}

    def step(self, actions):
        assert all(type(a) is int and mask[a] for a, mask in zip(actions, self.get_avail_actions()))
        self.t += 1
        return tuple(self.get_obs()), 2.0, self.t == 3, False, {"battle_won": self.t == 3}


class Counters(BatchedEnv):
    """Three agents see [t + 1] and earn their action. The second is only flagged as terminated, at step 1."""

    def __init__(self, num_envs):
        agents = ["a", "b", "c"]
        super().__init__(
            EnvSpec.from_spaces(each(box(1), agents), each(spaces.Discrete(3), agents)), num_envs
        )
        self.t = np.zeros(num_envs, int)

    def reset(self, indices, seeds):
        self.t[indices] = 0
        self.observed.obs[0][0][indices] = 1

    def step(self, actions, active):
        self.t += active
        self.observed.obs[0][0][:] = self.t[:, None, None] + 1
        self.outcome.reward[:] = actions[0][..., 0] * self.observed.alive
        self.outcome.terminated[:, 1] = self.t == 1
        self.outcome.done[:] = self.t == 3
        self.outcome.truncated[:] = self.outcome.done[:, None]
        return {"t": self.t}
