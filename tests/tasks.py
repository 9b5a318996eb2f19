"""Small PettingZoo tasks with known optima. Each can only be solved by reading the right thing."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


def one_hot(index, size):
    return np.eye(size, dtype=np.float32)[index]


class Task(ParallelEnv):
    """Each step shows every agent a fresh cue, and pays it 1 for the matching action."""

    metadata = {"name": "task"}
    possible_agents = ["a", "b"]
    length = 3
    cues = 3
    truncates = False

    def __init__(self, scale=1.0, offset=0.0):
        self.scale, self.offset = scale, offset

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.cues,))

    def action_space(self, agent):
        return spaces.Discrete(self.cues)

    def show(self, agent):
        return one_hot(self.cue[agent], self.cues)

    def pay(self, agent, actions):
        return float(actions[agent] == self.cue[agent])

    def draw(self):
        self.cue = {agent: int(self.rng.integers(self.cues)) for agent in self.possible_agents}

    def dies(self, agent):
        return False

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        self.draw()
        return {agent: self.show(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        if set(actions) != set(self.agents):
            raise ValueError(f"actions for {list(actions)}, but {self.agents} are alive")
        if self.t == 0 and not all(
            self.action_space(agent).contains(action) for agent, action in actions.items()
        ):
            raise ValueError(f"{actions} are outside their spaces")
        rewards = {agent: self.scale * self.pay(agent, actions) + self.offset for agent in self.agents}
        self.t += 1
        self.draw()
        last, played = self.t == self.length, self.agents
        terminated = {agent: self.dies(agent) or (last and not self.truncates) for agent in played}
        truncated = dict.fromkeys(played, last and self.truncates)
        self.agents = [agent for agent in played if not (terminated[agent] or truncated[agent])]
        return (
            {agent: self.show(agent) for agent in played},
            rewards,
            terminated,
            truncated,
            {agent: {} for agent in played},
        )


class Constant(Task):
    """The team earns 1 a step whatever it does, and sees no clock."""

    length = 5
    cues = 2

    def __init__(self, truncates=True, length=5):
        super().__init__()
        self.truncates, self.length = truncates, length

    def show(self, agent):
        return np.ones(2, np.float32)

    def pay(self, agent, actions):
        return 0.5


class Ragged(Task):
    """Episodes last 3 or 5 steps, and are truncated."""

    truncates = True

    def reset(self, seed=None, options=None):
        self.length = (3, 5)[seed % 2]
        return super().reset(seed)


class Reporting(Ragged):
    """Odd steps report their number, 1 higher from one agent than from the other."""

    def step(self, actions):
        *result, _ = super().step(actions)
        return *result, {agent: {"cost": self.t + n} if self.t % 2 else {} for n, agent in enumerate("ab")}


class Lock(Task):
    """Only the last step pays, and only if every action of the episode was right. Optimum: 2."""

    cues = 2

    def observation_space(self, agent):
        return spaces.Box(0, 3, (4,))

    def reset(self, seed=None, options=None):
        self.open = True
        return super().reset(seed)

    def show(self, agent):
        return np.append(super().show(agent), [self.t, self.open]).astype(np.float32)

    def step(self, actions):
        self.open &= all(actions[agent] == self.cue[agent] for agent in actions)
        return super().step(actions)

    def pay(self, agent, actions):
        return float(self.open and self.t == self.length - 1)


class Memory(Task):
    """The cue is shown on the first step only, and asked for five steps later. Optimum: 2."""

    length = 6

    def draw(self):
        if self.t == 0:
            super().draw()

    def show(self, agent):
        return super().show(agent) * (self.t == 0)

    def pay(self, agent, actions):
        return super().pay(agent, actions) * (self.t == 5)


class Crowd(Task):
    length = 8
    cues = 5

    def __init__(self, agents=20):
        super().__init__()
        self.possible_agents = [f"agent_{number}" for number in range(agents)]


class Nested(Task):
    """The answer sums two nested cues, in dicts of varying order; a wrong action is masked. Optimum: 6."""

    def observation_space(self, agent):
        inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, (2,))])
        return spaces.Dict(inner=inner, shift=spaces.MultiBinary(1), action_mask=spaces.MultiBinary(3))

    def show(self, agent):
        shift, cue = int(self.rng.integers(2)), self.cue[agent]
        fields = dict(
            inner=((cue - shift) % 3 - 1, self.rng.random(2, np.float32)),
            shift=np.array([shift], np.int8),
            action_mask=1 - one_hot((cue + 1 + self.rng.integers(2)) % 3, 3).astype(np.int8),
        )
        return {key: fields[key] for key in self.rng.permutation(list(fields)).tolist()}


class Mortal(Task):
    """The middle agent of three dies at step 3 of 10. Optimum: 23."""

    possible_agents = ["a", "b", "c"]
    length = 10

    def dies(self, agent):
        return agent == "b" and self.t == 3


class Unequal(Task):
    """Observations of 3, 5 and 8 numbers; 2, 4 and 3 actions. Optimum: 9."""

    possible_agents = ["a", "b", "c"]
    sizes = dict(a=(3, 2), b=(5, 4), c=(8, 3))

    def observation_space(self, agent):
        return spaces.Box(0, 1, self.sizes[agent][:1])

    def action_space(self, agent):
        return spaces.Discrete(self.sizes[agent][1])

    def draw(self):
        self.cue = {agent: int(self.rng.integers(actions)) for agent, (_, actions) in self.sizes.items()}

    def show(self, agent):
        return one_hot(self.cue[agent], self.sizes[agent][0])[::-1].copy()


class Branches(Task):
    """One agent has MultiDiscrete actions, the other MultiBinary; all branches count. Optimum: 6."""

    def action_space(self, agent):
        return spaces.MultiDiscrete([3, 2], start=[-1, 0]) if agent == "a" else spaces.MultiBinary(2)

    def pay(self, agent, actions):
        cue = self.cue[agent]
        return float(list(actions[agent]) == ([cue - 1, cue % 2] if agent == "a" else [cue // 2, cue % 2]))


class Steering(Task):
    """One agent chooses, and two steer in Boxes of different widths and bounds. Optimum: 9."""

    possible_agents = ["a", "b", "c"]
    boxes = dict(b=spaces.Box(np.float32([0, -5]), np.float32([1, 5])), c=spaces.Box(2, 4, (1,)))

    def action_space(self, agent):
        return self.boxes.get(agent, spaces.Discrete(3))

    def pay(self, agent, actions):
        if agent not in self.boxes:
            return super().pay(agent, actions)
        box = self.boxes[agent]
        share = (actions[agent] - box.low) / (box.high - box.low)
        return 1 - 2 * float(np.abs(share - (self.cue[agent] + 1) / 4).mean())


class Pictures(Task):
    """The cue is the colour of a patch: channels last for one agent, first for another; a third has a
    badly scaled float64 vector. Optimum: 9.
    """

    possible_agents = ["a", "b", "c"]
    shapes = dict(a=(10, 12, 3), b=(3, 10, 12))

    def observation_space(self, agent):
        return (
            spaces.Box(0, 255, self.shapes[agent], np.uint8)
            if agent in self.shapes
            else spaces.Box(-np.inf, np.inf, (3,), np.float64)
        )

    def show(self, agent):
        if agent == "c":
            return np.array([1e5 * self.rng.normal(), 1e-4 * self.cue[agent], 1e4])
        image, (row, column) = np.zeros((10, 12, 3), np.uint8), self.rng.integers(8, size=2)
        image[row : row + 3, column : column + 3, self.cue[agent]] = 255
        return image if agent == "a" else image.transpose(2, 0, 1)


class Nim(AECEnv):
    """Take one or two from a pile of 4, 5, 7 or 8; who takes the last wins, on that move.

    The first player wins by leaving a multiple of three. With `together`, both get the first's reward.
    """

    metadata = {"name": "nim"}
    possible_agents = ["first", "second"]

    def __init__(self, together=False):
        self.together = together

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(9), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        mine = agent == self.agent_selection
        return dict(
            observation=self.pile * mine, action_mask=np.int8([self.pile >= 1, self.pile >= 2]) * mine
        )

    def reset(self, seed=None, options=None):
        self.pile = int(np.random.default_rng(seed).choice([4, 5, 7, 8]))
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False),
            dict.fromkeys(self.agents, False),
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.pile -= action + 1
        self.agent_selection = other = "second" if mover == "first" else "first"
        if self.pile == 0:
            self.rewards = {mover: 1, other: -1}
            if self.together:
                self.rewards["second"] = self.rewards["first"]
            self.terminations = dict.fromkeys(self.agents, True)
        self._accumulate_rewards()


class Relay(Nim):
    """In turns: the first passes on a cue that only it sees, and the second must name it. Optimum: 2."""

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.cue if agent == "first" else self.message

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.cue, self.message = int(np.random.default_rng(seed).integers(2)), 0

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
        elif mover == "first":
            self.message, self.agent_selection = action, "second"
        else:
            self.rewards = dict.fromkeys(self.agents, float(action == self.cue))
            self.terminations, self.agent_selection = dict.fromkeys(self.agents, True), "first"
            self._accumulate_rewards()
