"""Whether trained teams work with strangers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ding_marl.deploy.evaluation import score
from ding_marl.deploy.mixed_team import Mixed
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError
from ding_marl.policy import Actor
from ding_marl.training.seating import options_to_play


@dataclass(frozen=True)
class CrossPlay:
    """`returns[i][j]` is the whole team's mean, when actor i plays the agents of `side` and j the rest."""

    returns: list[list[float]]
    side: list[Any]
    self_play: float  # the mean of the diagonal
    cross_play: float  # and of the rest

    def in_words(self, names: Sequence[str]) -> str:
        rows = [["", *(str(number) for number in range(1, len(names) + 1))]]
        rows += [
            [f"{n} {name}", *(f"{each:.4g}" for each in row)]
            for n, (name, row) in enumerate(zip(names, self.returns), 1)
        ]
        first, *widths = (max(map(len, column)) for column in zip(*rows))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        side = ", ".join(map(str, self.side))
        return "\n".join(
            [
                f"The team's return when the row's run plays {side}, and the column's the rest:",
                *lines,
                f"With their own partners {self.self_play:.4g}, and with strangers {self.cross_play:.4g}.",
            ]
        )


def cross_play(
    actors: Sequence[Actor],
    env_fn: Callable[..., Any] | str,
    episodes: int = 100,
    seed: int = 0,
    *,
    side: Sequence[Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
) -> CrossPlay:
    """Play the same episodes with every ordered pair of trained `actors`.

    The first of a pair plays the agents that `side` names, by default the first half of the team. The
    other arguments are as in `evaluate`.
    """
    if len(actors) < 2 or not all(isinstance(actor, Actor) for actor in actors):
        raise ConfigError("Cross-play takes two or more trained teams, each from load_actor().")
    options = options_to_play(actors[0], env_fn, env_options)
    return cross_play_in(actors, options, None if isinstance(env_fn, str) else env_fn, episodes, seed, side)


def cross_play_in(
    actors: Sequence[Actor], options: EnvOptions, env_fn: Any, episodes: int, seed: int, side: Any
) -> CrossPlay:
    spec = actors[0].spec
    for number, actor in enumerate(actors[1:], 2):
        spec.require_agents_of(actor.spec, "team 1", f"team {number}")
        actor.spec.require_agents_of(spec, f"team {number}", "team 1")
    names = [side] if isinstance(side, str) else side
    agents = spec.subteam(names).agents if names else spec.agents[: spec.agent_num // 2]
    if not 0 < len(agents) < spec.agent_num:
        raise ConfigError(
            f"Cross-play splits a team in two. Choose a side of some, not all, of {spec.agents}."
        )

    def mean_return(first: Actor, second: Actor) -> float:
        return score(Mixed(first, second, agents), options, env_fn, episodes, seed, None, None).mean_return

    returns = np.array([[mean_return(first, second) for second in actors] for first in actors])
    own = np.eye(len(actors), dtype=bool)
    return CrossPlay(returns.tolist(), agents, float(returns[own].mean()), float(returns[~own].mean()))
