"""Playing again, in the compiled task, battles that were recorded in JaxMARL. This needs no JAX.

A recording has a row after each reset and each step. It holds the arrays of a `Field`, what the allies
were shown and paid, and the `actions` and random `draws` of the step that led there.
"""

from collections.abc import Mapping

import numpy as np
from scipy import stats

from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from dizoo.smax.envs import combat
from dizoo.smax.envs.battle import Battle
from dizoo.smax.envs.maps import Rules, armies

Recording = Mapping[str, np.ndarray]


class Replay(Battle):
    """A copy stands at each of `rows` of a recording, and takes its actions and luck from there."""

    def __init__(self, map_name: str, rules: Rules, recording: Recording, rows: np.ndarray) -> None:
        super().__init__(map_name, len(rows), rules)
        self.recording, self.rows = recording, rows.copy()
        self._runner = Runner(self, EnvOptions())
        self.load_state_dict({name: recording[name][rows] for name in combat.Field._fields})

    def draws(self) -> np.ndarray:
        return self.recording["draws"][self.rows].astype(np.float64)

    def advance(self, active: np.ndarray) -> None:
        self.rows += active
        self._runner.step([self.recording["actions"][self.rows, :, None].astype(np.int64)], active)

    def errors(self) -> dict[str, np.ndarray]:
        """Each copy's largest difference from its row, for each thing recorded."""
        field, observed, outcome = self.field, self.observed, self.outcome
        ours = {
            "position": field.position,
            "health": field.health,
            "cooldown": field.cooldown,
            "order": np.where(field.health > 0, field.order, combat.STOP),
            "obs": observed.obs[0][0],
            "mask": np.asarray(observed.mask[0]),
            "state": observed.state[0],
            "reward": self._runner.team_reward,
            "terminated": outcome.terminated,
            "truncated": outcome.truncated,
            "won": self._runner.step_info.get("battle_won", np.zeros(self.num_envs)),
        }
        return {
            name: np.abs(values.astype(float) - self.recording[name][self.rows])
            .reshape(len(values), -1)
            .max(1)
            for name, values in ours.items()
        }


def step_errors(map_name: str, rules: Rules, recording: Recording) -> dict[str, np.ndarray]:
    """The errors of every step, when each is taken from the recorded state before it."""
    replay = Replay(map_name, rules, recording, np.flatnonzero(recording["steps"]) - 1)
    replay.advance(np.ones(replay.num_envs, bool))
    return replay.errors()


def battle_errors(map_name: str, rules: Rules, recording: Recording) -> np.ndarray:
    """The largest error in each battle, when it is played from its start and never corrected."""
    starts = np.flatnonzero(recording["steps"] == 0)
    ends = np.append(starts[1:], len(recording["steps"])) - 1
    replay = Replay(map_name, rules, recording, starts)
    worst = np.max(list(replay.errors().values()), 0)
    while (active := replay.rows < ends).any():
        replay.advance(active)
        worst = np.maximum(worst, active * np.max(list(replay.errors().values()), 0))
    return worst


def events(map_name: str, recording: Recording) -> dict[str, int]:
    """How often a recording shows each thing that a comparison should cover."""
    _, allies = armies(map_name)
    position, alive = recording["position"], recording["health"] > 0
    rows = np.flatnonzero(recording["steps"])
    fell, at_wall = alive[rows - 1] & ~alive[rows], (position[rows] % combat.SIDE == 0).any(-1)
    standing = alive[rows] & (recording["order"][rows] >= combat.STOP)
    pushed = standing & (np.abs(position[rows] - position[rows - 1]).max(-1) > 0.01)
    return {
        "steps": len(rows),
        "collisions": int(pushed.sum()),
        "kills": int((fell & ~at_wall)[:, allies:].sum()),
        "deaths": int((fell & ~at_wall)[:, :allies].sum()),
        "wall deaths": int((fell & at_wall).sum()),
        "wins": int(recording["won"].sum()),
        "defeats": int((~alive[:, :allies].any(1)).sum()),
        "timeouts": int(recording["truncated"].any(1).sum()),
    }


def start_p_value(map_name: str, theirs: np.ndarray) -> float:
    """Whether our starting positions are distributed as `theirs` [B, U, 2]: small if they are not.

    Kolmogorov-Smirnov tests of each coordinate and of each unit's distance to its nearest neighbour,
    with Bonferroni's correction.
    """
    ours = Battle(map_name, 4000, Rules())
    ours.reset(np.arange(4000), np.arange(4000))
    tests = stats.ks_2samp(_start_features(ours.field.position), _start_features(theirs), method="asymp")
    return min(float(tests.pvalue.min()) * len(tests.pvalue), 1.0)


def _start_features(position: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(position[:, :, None] - position[:, None], axis=-1)
    # Units that were pushed apart just touch, so rounding errors must not be allowed to order them.
    nearest = np.round(16 * np.sort(gaps, -1)[..., 1])
    return np.concatenate([position.reshape(len(position), -1), nearest], 1)
