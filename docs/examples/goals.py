"""Two small tasks for docs/goals.md."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Haulers(ParallelEnv):
    """Two trucks make five trips, each with a light or a heavy load. Speed earns, and wears the truck.

    With a limit of L on the wear, the best speed is proportional to the load, and earns 17 * sqrt(L / 1.7).
    """

    possible_agents = ("north", "south")

    def __init__(self, heavy=4.0):
        self.heavy = heavy

    def observation_space(self, agent):
        return spaces.Box(0, 10, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        self.rng, self.trips, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.load_up(), {agent: {} for agent in self.agents}

    def load_up(self):
        self.loads = {agent: np.float32([self.rng.choice([1, self.heavy])]) for agent in self.agents}
        return self.loads

    def step(self, speeds):
        self.trips += 1
        rewards = {agent: float(self.loads[agent][0] * speeds[agent][0]) for agent in self.agents}
        infos = {agent: {"wear": float(speeds[agent][0] ** 2)} for agent in self.agents}
        seen, over = self.load_up(), dict.fromkeys(self.agents, self.trips == 5)
        self.agents = [] if self.trips == 5 else self.agents
        return seen, rewards, over, dict.fromkeys(over, False), infos


class Vault(ParallelEnv):
    """Two agents pass `doors` doors, each of which needs a digit from both. One wrong digit ends the episode.

    Only the last door pays, so with six, a random team is paid in one episode of half a million.
    """

    possible_agents = ("left", "right")
    digits = ((2, 0), (1, 1), (0, 2), (2, 1), (0, 0), (1, 2))  # from the last door outwards

    def __init__(self, doors=6):
        self.doors = doors

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.to_go, self.agents = self.doors, list(self.possible_agents)
        return dict.fromkeys(self.agents, self.to_go), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.to_go -= 1
        right = (actions["left"], actions["right"]) == self.digits[self.to_go]
        over, paid = not right or not self.to_go, 0.5 * (right and not self.to_go)
        agents, self.agents = self.agents, [] if over else self.agents
        return tuple(dict.fromkeys(agents, each) for each in (self.to_go, paid, over, False, {}))
