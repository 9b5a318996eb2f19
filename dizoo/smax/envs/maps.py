"""SMAX's units, maps and arguments. The figures are those of JaxMARL 0.2.0."""

from dataclasses import dataclass

import numpy as np

from ding_marl.envs.compiled import check_range
from ding_marl.errors import ConfigError, suggest

# `kind` is a unit's place in the one-hot part of an observation. Times are in seconds.
_UNIT = np.dtype(
    [("kind", np.int64)]
    + [(name, np.float64) for name in ("health", "damage", "reload", "reach", "sight", "speed", "radius")]
)
_MARINE = (0, 45, 9, 0.61, 5, 9, 3.15, 0.375)
_STALKER = (2, 160, 13, 1.87, 6, 10, 4.13, 0.625)
_ZEALOT = (3, 150, 8, 0.86, 2, 9, 3.15, 0.5)
_HYDRALISK = (5, 80, 12, 0.59, 5, 9, 3.15, 0.625)

MAPS = {  # the allies, and the enemies
    "3m": ([_MARINE] * 3, [_MARINE] * 3),
    "8m": ([_MARINE] * 8, [_MARINE] * 8),
    "25m": ([_MARINE] * 25, [_MARINE] * 25),
    "5m_vs_6m": ([_MARINE] * 5, [_MARINE] * 6),
    "10m_vs_11m": ([_MARINE] * 10, [_MARINE] * 11),
    "27m_vs_30m": ([_MARINE] * 27, [_MARINE] * 30),
    "2s3z": ([_STALKER] * 2 + [_ZEALOT] * 3, [_STALKER] * 2 + [_ZEALOT] * 3),
    "3s5z": ([_STALKER] * 3 + [_ZEALOT] * 5, [_STALKER] * 3 + [_ZEALOT] * 5),
    "3s5z_vs_3s6z": ([_STALKER] * 3 + [_ZEALOT] * 5, [_STALKER] * 3 + [_ZEALOT] * 6),
    "3s_vs_5z": ([_STALKER] * 3, [_ZEALOT] * 5),
    "6h_vs_8z": ([_HYDRALISK] * 6, [_ZEALOT] * 8),
}


def armies(map_name: str) -> tuple[np.ndarray, int]:
    """A record for each unit, allies first, and the number of allies."""
    if not isinstance(map_name, str) or map_name not in MAPS:
        raise ConfigError(
            f"Unknown smax map '{map_name}'.{suggest(str(map_name), MAPS)} Choose from: {', '.join(MAPS)}."
        )
    allies, enemies = MAPS[map_name]
    return np.array(allies + enemies, _UNIT), len(allies)


@dataclass(frozen=True)
class Rules:
    """The arguments have JaxMARL's names, and the values that its baselines use."""

    see_enemy_actions: bool = True
    walls_cause_death: bool = True
    attack_mode: str = "closest"
    max_steps: int = 100

    def __post_init__(self) -> None:
        for name in ("see_enemy_actions", "walls_cause_death"):
            if not isinstance(getattr(self, name), bool):
                raise ConfigError(f"env.kwargs.{name} must be true or false, got {getattr(self, name)!r}.")
        if self.attack_mode not in ("closest", "random"):
            raise ConfigError(f"env.kwargs.attack_mode must be closest or random, got {self.attack_mode!r}.")
        check_range("max_steps", self.max_steps, 1, 10**6)

    @property
    def episode_limit(self) -> int:
        """JaxMARL reads its clock before advancing it, which allows one more step."""
        return int(self.max_steps) + 1
