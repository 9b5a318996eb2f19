"""Small environments with awkward spaces, and a way to train on them in a moment."""

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_marl import serial_pipeline

LENGTH = 10
VECTOR = spaces.Box(90, 110, (3,))  # far from zero, so that a graph without the normaliser would differ
ODD_NAMES = ['o\'clock """', "\\\n'); raise SystemExit('{x} é\u2028 TEAM: dict[str, Any] = {}"]


def draw(space, rng):
    space.seed(int(rng.integers(2**31)))
    return space.sample()


def draw_mask(action_space, rng):
    """Flat, with something legal in each branch."""
    sizes = np.ravel(getattr(action_space, "nvec", None) if action_space.shape else action_space.n)
    return np.concatenate([(rng.random(n) < 0.4) | (np.arange(n) == rng.integers(n)) for n in sizes]).astype(
        "i1"
    )


class Team:
    """PettingZoo's parallel API, with random observations. It refuses an illegal action.

    `masks` is None, "observation" or "info". With `turns`, one agent is observed at a time.
    """

    def __init__(self, agents, masks=None, turns=False):
        self.spaces, self.masks, self.turns = agents, masks, turns
        self.possible_agents = list(agents)

    def observation_space(self, agent):
        seen, action = self.spaces[agent]
        if self.masks != "observation":
            return seen
        size = len(draw_mask(action, np.random.default_rng(0)))
        return spaces.Dict(observation=seen, action_mask=spaces.MultiBinary(size))

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, list(self.spaces)
        return self._observe()

    def step(self, actions):
        assert set(actions) == set(self.movers)
        for agent, action in actions.items():
            space = self.action_space(agent)
            assert space.contains(action)
            if self.masks:
                starts = np.cumsum([0, *space.nvec[:-1]]) if space.shape else 0
                assert self.legal[agent][starts + action].all()
        self.time += 1
        observations, infos = self._observe()
        rewards = {
            agent: float(spaces.flatten(self.action_space(agent), a)[0]) for agent, a in actions.items()
        }
        ended = dict.fromkeys(self.agents, self.time == LENGTH)
        return observations, rewards, ended, dict.fromkeys(self.agents, False), infos

    def _observe(self):
        self.movers = [self.agents[self.rng.integers(len(self.agents))]] if self.turns else self.agents
        observations = {agent: draw(self.spaces[agent][0], self.rng) for agent in self.movers}
        infos = {agent: {"fuel": 1 - self.time / 16} for agent in self.movers}
        if self.masks:
            self.legal = {agent: draw_mask(self.action_space(agent), self.rng) for agent in self.movers}
            for agent, mask in self.legal.items():
                if self.masks == "info":
                    infos[agent]["action_mask"] = mask
                else:
                    observations[agent] = {"observation": observations[agent], "action_mask": mask}
        return observations, infos


class Gym(gymnasium.Env):
    """One agent, or a tuple of them if both spaces are tuples."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        return draw(self.observation_space, self.rng), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        reward = float(spaces.flatten(self.action_space, action)[0])
        return draw(self.observation_space, self.rng), reward, self.time == LENGTH, False, {}


def masked_pair():
    return Team(dict.fromkeys(ODD_NAMES, (VECTOR, spaces.Discrete(5))), masks="observation")


def unequal_turns():
    # Equal agents that are not neighbours: the graph's order is not the environment's.
    scout = (VECTOR, spaces.Discrete(3))
    crane = (spaces.Dict(load=VECTOR, gear=spaces.Discrete(4)), spaces.MultiDiscrete([2, 4]))
    return Team({"scout": scout, "crane": crane, "rover": scout}, masks="info", turns=True)


def mixed_actions():
    arm = spaces.Box(np.float32([0, -5]), np.float32([2, 5]))
    hand = spaces.Dict(grip=spaces.Discrete(3, start=1), force=spaces.Box(0, 1, (1,)))
    return Team({"arm": (VECTOR, arm), "hand": (spaces.Box(-1, 1, (2, 2)), hand)})


def cameras():
    picture, depth = spaces.Box(0, 255, (6, 8, 3), np.uint8), spaces.Box(0, 4, (1, 6, 6))
    return Team(dict.fromkeys(("left", "right"), (spaces.Dict(a=picture, b=depth), spaces.Discrete(4))))


def tuple_team():
    return Gym(spaces.Tuple([VECTOR] * 2), spaces.Tuple([spaces.Discrete(4)] * 2))


def one_agent():
    return Gym(VECTOR, spaces.Box(-2, 2, (2,)))


def train(out, env, policy, own_model=None, **options):
    """Enough steps to move the weights and the normalisers. `env` is a factory of this file, or an id."""
    env_id = env if isinstance(env, str) else f"{__file__}:{env.__name__}"
    learn = dict(learning_starts=0) if policy in ("qmix", "vdn", "iql") else {}
    config = dict(
        env=dict(env_id=env_id, collector_env_num=2, evaluator_env_num=1, n_evaluator_episode=1),
        policy=dict(type=policy, collect=dict(n_sample=100), eval=dict(every_steps=0), learn=learn) | options,
        threads=1,
        plan=False,
    )
    return serial_pipeline(config, max_env_step=200, out_dir=out, model=own_model)


class Lamp(Gym):
    """Renders, as floats and at an odd size, a grey that brightens with each step."""

    def __init__(self, render_mode=None):
        super().__init__(VECTOR, spaces.Discrete(2))
        self.render_mode = render_mode

    def render(self):
        return np.full((33, 47, 4), self.time / LENGTH) if self.render_mode == "rgb_array" else None
