"""SMAC-style battles against a scripted enemy. Follows JaxMARL 0.2.0's `HeuristicEnemySMAX`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions
from ding_marl.envs.drawing import PALETTE, Canvas
from ding_marl.errors import EnvError
from dizoo.smax.envs import combat
from dizoo.smax.envs.maps import Rules, armies


def make(task: str, num_envs: int, **kwargs: Any) -> "Battle":
    return Battle(task, num_envs, Rules(**kwargs))


class Battle(BatchedEnv):
    """The allies are the agents. Each that begins a step alive gets a copy of the team's reward."""

    def __init__(self, map_name: str, num_envs: int, rules: Rules) -> None:
        self.units, self.allies = armies(map_name)
        self.rules, count = rules, len(self.units)
        self._choices = combat.ATTACK + count - self.allies
        agents = [f"ally_{i}" for i in range(self.allies)]
        size = combat.OTHER_FEATURES * (count - 1) + combat.OWN_FEATURES
        super().__init__(
            EnvSpec.from_spaces(
                dict.fromkeys(agents, spaces.Box(-np.inf, np.inf, (size,))),
                dict.fromkeys(agents, spaces.Discrete(self._choices)),
                spaces.Box(-np.inf, np.inf, ((combat.OWN_FEATURES + 2) * count,)),
                masked=True,
                time_limit=rules.episode_limit,
            ),
            num_envs,
        )
        seen, known = {"width": combat.OTHER_FEATURES, "present": 0}, {"width": 1, "state": True}
        self.metadata = {
            "entities": {  # the first feature is health
                "allies": seen | {"count": "others"},
                "enemies": seen | {"count": count - self.allies, "actions": combat.ATTACK},
                "units": known | {"width": combat.OWN_FEATURES, "count": count, "present": 0},
                "sides": known | {"extends": "units"},
                "kinds": known | {"extends": "units"},
            }
        }
        self.field = combat.Field(
            position=np.zeros((num_envs, count, 2)),
            health=np.zeros((num_envs, count)),
            cooldown=np.zeros((num_envs, count)),
            order=np.zeros((num_envs, count), np.int64),
            rally=np.zeros((num_envs, count, 2)),
            steps=np.zeros(num_envs, np.int64),
            seed=np.zeros(num_envs, np.int64),
        )
        self._draws = np.zeros((num_envs, combat.DRAWS, count))

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        indices = np.arange(self.num_envs)[indices]  # refuses an index out of range
        self.field.seed[indices] = seeds
        combat.deploy(self.field, self.units, self.allies, indices)
        self._observe(indices)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> dict[str, np.ndarray]:
        orders = check_actions(actions, (self.num_envs, self.allies, 1), self._choices)
        if active.shape != (self.num_envs,):
            raise EnvError(f"Expected `active` of shape {(self.num_envs,)}, got {active.shape}.")
        field, outcome, rules = self.field, self.outcome, self.rules
        was_alive = (field.health[:, : self.allies] > 0) & active[:, None]
        reward, won = np.zeros((2, self.num_envs))
        combat.fight(
            field,
            self.units,
            orders,
            active,
            self.draws(),
            rules.attack_mode == "random",
            rules.walls_cause_death,
            reward,
            won,
        )
        self._observe(np.flatnonzero(active))

        alive = field.health[:, : self.allies] > 0
        decided = active & ((won > 0) | ~alive.any(1))
        late = active & ~decided & (field.steps >= rules.episode_limit)
        outcome.reward[:], outcome.shared[:] = reward[:, None] * was_alive, True
        outcome.terminated[:] = was_alive & (decided[:, None] | ~alive)
        outcome.truncated[:], outcome.done[:] = alive & late[:, None], decided | late
        return {"battle_won": won}

    def draws(self) -> np.ndarray:
        """All that is random in the coming step. A comparison with JaxMARL puts its draws here."""
        combat.roll(self.field.seed, self.field.steps, self._draws)
        return self._draws

    def render(self, index: int) -> np.ndarray:
        """A unit's solid core shrinks with its health, and a dot beside it points at its target."""
        canvas = Canvas(0, combat.SIDE, 384)
        position, health, order = (
            self.field.position[index],
            self.field.health[index],
            self.field.order[index],
        )
        for i in np.flatnonzero(health):
            unit, colour, (x, y) = self.units[i], PALETTE[int(i >= self.allies)], position[i]
            canvas.disc(x, y, unit["radius"], colour, 0.3)
            canvas.disc(x, y, unit["radius"] * math.sqrt(health[i] / unit["health"]), colour)
            if order[i] >= combat.ATTACK:
                east, north = position[combat.target_of(i, order[i], self.allies)] - position[i]
                scale = (unit["radius"] + 0.2) / max(math.hypot(east, north), 1e-6)
                canvas.disc(x + scale * east, y + scale * north, 0.13, (40, 40, 40))
        return canvas.image()

    def state_dict(self) -> dict[str, Any]:
        return self.field._asdict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]
        self._observe(np.arange(self.num_envs))

    def _observe(self, indices: np.ndarray) -> None:
        observed = self.observed
        arrays = observed.obs[0][0], observed.mask[0], observed.state[0]
        combat.observe(self.field, self.units, indices, self.rules.see_enemy_actions, *arrays)
        observed.alive[indices] = observed.acts[indices] = self.field.health[indices, : self.allies] > 0
