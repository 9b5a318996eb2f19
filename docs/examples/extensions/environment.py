"""Two agents each see a digit, and each earns 1 for naming the other's. Alone they can only guess."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ding_marl.registry import ENV_REGISTRY


@ENV_REGISTRY.register("swap")
class Swap(ParallelEnv):
    def __init__(self, digits=3):
        self.digits, self.possible_agents = digits, ["left", "right"]

    def observation_space(self, agent):
        return spaces.Discrete(self.digits)

    def action_space(self, agent):
        return spaces.Discrete(self.digits)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.seen = dict(zip(self.agents, np.random.default_rng(seed).integers(self.digits, size=2)))
        return self.seen, {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.agents = self.agents, []
        rewards = {
            agent: float(actions[agent] == self.seen[other]) for agent, other in zip(agents, agents[::-1])
        }
        return self.seen, rewards, dict.fromkeys(agents, True), dict.fromkeys(agents, False), {}
