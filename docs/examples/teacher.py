"""A task that chance never solves, and a rule that solves it now and then."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

RIGHT = [0, 3, 1, 2, 3, 1]  # the setting for each of six signs


class Locks(ParallelEnv):
    """Two agents open six locks in a row. At each, both see a sign and must turn their dial to its setting,
    which is one of four. A mistake ends the episode, and only the last lock pays, so a random team is paid
    once in 17 million episodes. With `continuous`, each setting is a quarter of a dial from -1 to 1.
    """

    def __init__(self, continuous=False):
        self.possible_agents, self.continuous = ["left", "right"], continuous
        self.seen = spaces.Box(0, 1, (len(RIGHT) + 1,))
        self.dial = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(4)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.dial

    def reset(self, seed=None, options=None):
        self.agents, self.opened, self.rng = self.possible_agents.copy(), 0, np.random.default_rng(seed)
        return self.next_lock(), {agent: {} for agent in self.agents}

    def step(self, actions):
        opens = all(self.setting(actions[agent]) == RIGHT[self.signs[agent]] for agent in self.agents)
        self.opened += opens
        team, over = self.agents, not opens or self.opened == 6
        seen, self.agents = self.next_lock(), [] if over else team
        paid = dict.fromkeys(team, 0.5 * (self.opened == 6))
        return (
            seen,
            paid,
            dict.fromkeys(team, over),
            dict.fromkeys(team, False),
            {agent: {} for agent in team},
        )

    def setting(self, action):
        return min(int(2 * (action[0] + 1)), 3) if self.continuous else action

    def next_lock(self):
        self.signs = {agent: self.rng.integers(len(RIGHT)) for agent in self.agents}
        shown = np.eye(len(RIGHT))
        return {agent: np.float32([*shown[sign], self.opened / 6]) for agent, sign in self.signs.items()}


class Locksmith:
    """Has the last sign wrong, so it opens all the locks in 11% of the episodes."""

    def __init__(self, env):
        self.continuous = env.continuous

    def reset(self):
        pass

    def act(self, observations):
        settings = {agent: [*RIGHT[:-1], 2][seen[:-1].argmax()] for agent, seen in observations.items()}
        return {agent: [each / 2 - 0.75] if self.continuous else each for agent, each in settings.items()}
