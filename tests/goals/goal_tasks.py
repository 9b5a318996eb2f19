"""Tasks that show which arguments, side or opponent an episode had."""

from pathlib import Path

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from tests import tasks

HAULERS, VAULT = (
    f"{Path(__file__).parents[2] / 'docs/examples/goals.py'}:{name}" for name in ("Haulers", "Vault")
)
MARKED, BATCHED = f"{__file__}:Marked", f"{__file__}:MarkedRows"


class Marked(tasks.Task):
    """Every observation and reward is `mark`. Action 0 costs 1, and action 1 is loud."""

    def __init__(self, mark=1.0, length=3, size=1):
        super().__init__()
        self.mark, self.length, self.size = mark, length, size

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self.size,))

    def show(self, agent):
        return np.full(self.size, self.mark, np.float32)

    def pay(self, agent, actions):
        return self.mark

    def step(self, actions):
        *rest, _ = super().step(actions)
        return *rest, {
            agent: {"cost": act == 0, "noise": {"loud": act == 1}} for agent, act in actions.items()
        }


class MarkedRows(BatchedEnv):
    """As `Marked`, but episodes last 2 to 5 steps. It writes its mark once, and steps idle copies too."""

    def __init__(self, num_envs, mark=1.0):
        seen, acted = (
            dict.fromkeys("ab", space) for space in (spaces.Box(-99, 99, (2,)), spaces.Discrete(3))
        )
        super().__init__(EnvSpec.from_spaces(seen, acted), num_envs)
        self.mark, self.left = mark, np.zeros(num_envs, int)
        self.observed.obs[0][0][..., 0] = mark

    def reset(self, indices, seeds):
        self.left[indices] = 2 + seeds % 4
        self.observed.obs[0][0][..., 1] = self.left[:, None]

    def step(self, actions, active):
        self.left -= 1
        self.observed.obs[0][0][..., 1] = self.left[:, None]
        self.outcome.reward[:], self.outcome.done[:] = self.mark, self.left == 0
        return {"mark": np.full(self.num_envs, self.mark)}

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left[:] = state["left"]


class Chase(tasks.Task):
    """The seeker wins if it follows its cue and the hider, who has fewer moves, does not."""

    possible_agents = ["seeker", "hider"]
    length = 1

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "seeker" else 2)

    def pay(self, agent, actions):
        prize = (actions["seeker"] == self.cue["seeker"]) * (actions["hider"] != self.cue["hider"] % 2)
        return float(prize if agent == "seeker" else -prize)


class Sides(tasks.Task):
    """Each agent sees its number, and is paid ten times that plus its action."""

    possible_agents = ["red_0", "blue_0", "red_1", "blue_1"]

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,))

    def show(self, agent):
        return np.float32([self.possible_agents.index(agent)])

    def pay(self, agent, actions):
        return 10.0 * self.possible_agents.index(agent) + actions[agent]


class Meet(tasks.Task):
    """Both earn 1 if they choose alike, so every choice is as good a convention."""

    length, cues = 1, 3

    def show(self, agent):
        return np.zeros(3, np.float32)

    def pay(self, agent, actions):
        return float(actions["a"] == actions["b"])


class CostlyNim(tasks.Nim):
    """The first move costs 1. An entry of `infos` stays until its agent moves again."""

    def step(self, action):
        mover, is_first = self.agent_selection, not any(self.infos.values())
        super().step(action)
        if mover in self.infos:
            self.infos[mover] = {"cost": float(is_first)}
