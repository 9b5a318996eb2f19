"""A world model as a batched environment."""

from collections.abc import Sequence

import numpy as np
import torch

from ding_marl.data import tree
from ding_marl.envs import BatchedEnv
from ding_marl.world_model.base import Move, Prediction, WorldModel
from ding_marl.world_model.experience import Experience, Places, draw


class ImaginedEnv(BatchedEnv):
    """Episodes start at real steps. They are truncated after `horizon` steps, or where the model's doubt
    passes `most_doubt`. The seeds of one reset together decide all that is random until the next.
    """

    starts: Places  # of each copy's episode, among the known steps

    def __init__(self, model: WorldModel, experience: Experience, num_envs: int) -> None:
        super().__init__(model.layout.spec, num_envs)
        self.model, self.experience = model, experience
        self.horizon, self.most_doubt = 1, np.inf
        self.starts = (np.zeros(num_envs, np.int64), np.zeros(num_envs, np.int64))
        self._seen, self._ends_at = np.zeros((num_envs, model.layout.size), np.float32), np.zeros(num_envs)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._rng, known, observed = np.random.default_rng(seeds), self.experience.known, self.observed
        places = draw(known, len(indices), self._rng)
        tree.assign(self.starts, indices, places)
        start = tree.index(known.steps.before, places)
        self._seen[indices], observed.clock[indices] = start.seen, start.clock
        observed.alive[indices] = observed.acts[indices] = start.alive
        # No real episode has shown what lies past the longest.
        longest = known.steps.before.clock[known.valid].max() + 1
        self._ends_at[indices] = np.minimum(start.clock + self.horizon, longest)
        self.model.layout.unpack(self._seen, observed)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        observed, outcome = self.observed, self.outcome
        move = tree.index(Move(self._seen, list(actions), observed.alive, observed.clock), active)
        found = predict(self.model, move, self._rng)
        self._seen[active], outcome.reward[active] = found.next_seen, found.reward
        outcome.terminated[active] = found.terminated
        observed.alive[active] = alive = move.alive & ~found.terminated
        cut = (move.clock + 1 >= self._ends_at[active]) | (found.doubt > self.most_doubt)
        outcome.truncated[active], outcome.done[active] = alive & cut[:, None], cut | ~alive.any(1)
        self.model.layout.unpack(self._seen, observed)


@torch.no_grad()
def predict(model: WorldModel, move: Move, rng: np.random.Generator) -> Prediction:
    """From NumPy arrays to NumPy arrays, whatever the model's device."""
    device = next(model.parameters()).device
    found = model.predict(tree.map_arrays(lambda array: torch.from_numpy(array).to(device), move), rng)
    return tree.map_arrays(lambda tensor: tensor.cpu().numpy(), found)
