"""Three repair crews and three sites, with a rule-based dispatcher to beat.

Each turn every site reports some damage, and each crew picks a site. A site is repaired once, by the
best crew that came, and each crew is better at some sites than at others.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SKILL = {"red": (1.0, 0.6, 0.1), "green": (0.9, 0.2, 0.3), "blue": (0.8, 0.7, 0.6)}  # by crew, then site
TURNS = 5


class Crews(ParallelEnv):
    def __init__(self):
        self.metadata = {"name": "crews"}
        self.possible_agents = list(SKILL)
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.turn = list(SKILL), 0
        return self.new_damage(), {crew: {} for crew in SKILL}

    def step(self, actions):
        repaired = [0.0, 0.0, 0.0]
        for crew, site in actions.items():
            repaired[site] = max(repaired[site], SKILL[crew][site] * float(self.damage[site]))
        self.turn += 1
        over = self.turn == TURNS
        if over:
            self.agents = []
        rewards = dict.fromkeys(SKILL, sum(repaired) / len(SKILL))
        infos = {crew: {} for crew in SKILL}
        return self.new_damage(), rewards, dict.fromkeys(SKILL, over), dict.fromkeys(SKILL, False), infos

    def new_damage(self):
        self.damage = self.rng.random(3, np.float32)
        return dict.fromkeys(SKILL, self.damage)


class Dispatcher:
    """In turn, each crew takes the free site where it would repair the most."""

    def reset(self):
        pass

    def act(self, observations, infos=None):
        free, actions = [0, 1, 2], {}
        for crew, damage in observations.items():
            gains = np.multiply(SKILL[crew], damage)
            actions[crew] = max(free, key=gains.__getitem__)
            free.remove(actions[crew])
        return actions
