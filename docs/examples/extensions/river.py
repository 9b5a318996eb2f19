"""Two agents cross a river on stones. The team is paid only when both are over, and leaping is risky."""

from gymnasium import spaces
from pettingzoo import ParallelEnv

from ding_marl.registry import ENV_REGISTRY


@ENV_REGISTRY.register("river")
class River(ParallelEnv):
    def __init__(self, stones=30):
        self.stones, self.possible_agents = stones, ["first", "second"]

    def observation_space(self, agent):
        return spaces.Discrete(self.stones + 1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        self.at = dict.fromkeys(self.agents, 0)
        return self.at, {agent: {} for agent in self.agents}

    def step(self, actions):
        was, self.steps = self.at, self.steps + 1
        # 0 is a fall back to the bank, 1 a step and 2 a leap. Which action is which differs by stone.
        moves = {a: (action + was[a].bit_count()) % 3 for a, action in actions.items()}
        self.at = {a: min(was[a] + move, self.stones) if move else 0 for a, move in moves.items()}
        over, late = min(self.at.values()) == self.stones, self.steps > self.stones
        self.agents = [] if over or late else self.agents
        infos = {a: {"progress": self.at[a] - was[a], "leap": moves[a] == 2} for a in was}
        return self.at, *(dict.fromkeys(was, value) for value in (0.5 * over, over, late)), infos
