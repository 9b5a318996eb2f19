"""Small tasks with sets, graphs and secrets, whose best return is 1 for each agent and step."""

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import GraphInstance

from tests.tasks import Task, one_hot


class Jobs(Task):
    """Each agent sees a list of jobs, and is paid for taking the one that is worth most. 0 takes none."""

    length = 2
    metadata = {"entities": {"jobs": {"actions": 1}}}

    def __init__(self, agents=2, most=5, stack=False):
        super().__init__()
        self.possible_agents, self.most, self.stack = [f"worker_{i}" for i in range(agents)], most, stack

    def observation_space(self, agent):
        job = spaces.Dict(worth=spaces.Box(0, 1, (1,)), kind=spaces.Discrete(2))
        return spaces.Dict(
            jobs=spaces.Sequence(job, stack=self.stack), action_mask=spaces.MultiBinary(1 + self.most)
        )

    def action_space(self, agent):
        return spaces.Discrete(1 + self.most)

    def draw(self):
        counts = {agent: self.rng.integers(self.most + 1) for agent in self.possible_agents}
        self.worth = {agent: self.rng.permutation(self.most)[:n] / self.most for agent, n in counts.items()}

    def show(self, agent):
        worth = self.worth[agent].astype(np.float32)[:, None]
        jobs = {"worth": worth, "kind": np.arange(len(worth)) % 2}
        jobs = jobs if self.stack else tuple({"worth": w, "kind": int(k)} for w, k in zip(*jobs.values()))
        return {"jobs": jobs, "action_mask": (np.arange(1 + self.most) <= len(worth)).astype(np.int8)}

    def pay(self, agent, actions):
        worth = self.worth[agent]
        return float(actions[agent] == (1 + worth.argmax() if len(worth) else 0))


class Network(Task):
    """One node is marked, and an edge leads from it to a node whose colour the agent must name."""

    length = 2

    def __init__(self, nodes=5):
        super().__init__()
        self.nodes = nodes

    def observation_space(self, agent):
        return spaces.Graph(spaces.Box(0, 1, (4,)), spaces.Discrete(2))

    def draw(self):
        self.graphs, self.cue = {}, {}
        for agent in self.possible_agents:
            count = self.rng.integers(3, self.nodes + 1)
            colours, ring = self.rng.integers(3, size=count), self.rng.permutation(count)
            nodes = np.column_stack([one_hot(colours, 3), np.arange(count) == ring[0]]).astype(np.float32)
            links = self.rng.permutation(np.column_stack([ring, np.roll(ring, -1)]))
            self.graphs[agent] = GraphInstance(nodes, self.rng.integers(2, size=count), links)
            self.cue[agent] = colours[ring[1]]

    def show(self, agent):
        return self.graphs[agent]


class Rows(Task):
    """A table whose first column says which rows are real. The answer is the colour of the largest."""

    length = 2

    def __init__(self, rows=4, junk=0.0):
        super().__init__()
        self.rows, self.junk = rows, junk

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self.rows, 5))

    def draw(self):
        self.tables, self.cue = {}, {}
        for agent in self.possible_agents:
            real, colours = self.rng.random(self.rows) < 0.7, self.rng.integers(3, size=self.rows)
            real[self.rng.integers(self.rows)] = True
            sizes = self.rng.permutation(self.rows) / self.rows
            table = np.column_stack([real, sizes, one_hot(colours, 3)]).astype(np.float32)
            table[~real, 1:] = self.junk
            self.tables[agent], self.cue[agent] = table, colours[np.where(real, sizes, -1).argmax()]

    def show(self, agent):
        return self.tables[agent]


class Secrets(Task):
    """Each of two agents is paid for naming the cue that only the other sees."""

    length = 2

    def pay(self, agent, actions):
        return float(actions[agent] == self.cue["b" if agent == "a" else "a"])
