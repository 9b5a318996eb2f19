"""Many copies of a game as arrays: two agents see a digit, and the team earns 1 if both name it."""

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec


class Guess(BatchedEnv):
    def __init__(self, num_envs, digits=3):
        seen = dict.fromkeys(["first", "second"], spaces.Box(0, 1, (digits,)))
        named = dict.fromkeys(seen, spaces.Discrete(digits))
        super().__init__(EnvSpec.from_spaces(seen, named), num_envs)
        self.digits, self.digit = digits, np.zeros(num_envs, int)

    def reset(self, indices, seeds):
        self.digit[indices] = seeds % self.digits
        vectors = self.observed.obs[0][0]  # group 0, part 0: [copy, agent, feature]
        vectors[indices] = np.eye(self.digits)[self.digit[indices], None]

    def step(self, actions, active):
        right = actions[0][:, :, 0] == self.digit[:, None]  # [copy, agent]
        self.outcome.reward[:] = right.all(1, keepdims=True)
        self.outcome.shared[:] = True  # one team reward, counted once
        self.outcome.done[:] = True
        return {"right": right.mean(1)}
