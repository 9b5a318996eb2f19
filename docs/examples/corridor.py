"""Two robots in a corridor of five cells. The team earns 1 a step for each end that is guarded."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Corridor(ParallelEnv):
    def __init__(self, length=10):
        self.possible_agents, self.length = ["red", "blue"], length

    def observation_space(self, agent):
        return spaces.Dict(cell=spaces.Discrete(5), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3, start=-1)  # left, stay, right

    def reset(self, seed=None, options=None):
        self.agents, self.steps = self.possible_agents[:], 0
        self.cells = dict(zip(self.agents, np.random.default_rng(seed).integers(1, 4, size=2)))
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.cells = {agent: cell + actions[agent] for agent, cell in self.cells.items()}
        self.steps += 1
        guarded, late = len({0, 4} & set(self.cells.values())), self.steps == self.length
        self.agents = [] if late else self.agents
        # Each robot's reward, termination, truncation and info.
        values = (guarded, False, late, {"guarded": guarded})
        return self.observe(), *(dict.fromkeys(self.cells, value) for value in values)

    def observe(self):
        return {a: {"cell": c, "action_mask": np.int8([c > 0, 1, c < 4])} for a, c in self.cells.items()}
