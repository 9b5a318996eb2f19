"""Who has left an episode, and who has come back under the same name."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ding_marl.envs.adapters.base import Adapter


class Fates(NamedTuple):
    terminated: list[Any]
    truncated: list[Any]
    alive: list[Any]  # one that respawns at once is both here and above


class Lives:
    """An agent that is flagged but stays listed has left for good in some environments, and plays on in
    others. Only its next flag tells them apart, so it counts as gone until one such agent has come back.
    """

    def __init__(self, adapter: Adapter, unflagged_lives: bool = False) -> None:
        """With `unflagged_lives`, a flag that is left out is as good as one that is cleared."""
        self._adapter, self._unflagged_lives = adapter, unflagged_lives
        self._seen_respawn = False
        self.gone: set[Any] = set()  # flagged, yet still listed
        self._just_ended: Collection[Any] = ()

    def begin(self) -> None:
        self.gone, self._just_ended = set(), ()

    def after_step(
        self,
        was_alive: list[Any],
        listed: Collection[Any],
        observed: Collection[Any],
        terminations: Mapping[Any, Any],
        truncations: Mapping[Any, Any],
    ) -> Fates:
        if not (terminations or truncations or self.gone):
            self._just_ended = ()
            return Fates([], [], list(listed))
        terminated = [agent for agent in was_alive if terminations.get(agent)]
        truncated = [agent for agent in was_alive if truncations.get(agent) and not terminations.get(agent)]
        ended, ended_before = {*terminated, *truncated}, self._just_ended
        self._just_ended = ended
        if not ended and not self.gone:
            return Fates(terminated, truncated, list(listed))
        respawn = self._adapter.respawn
        cleared = [
            agent
            for agent in listed
            if agent in self.gone
            and agent in observed
            and (agent in terminations or self._unflagged_lives)
            and not (terminations.get(agent) or truncations.get(agent))
        ]
        if cleared and respawn is not False:
            self.gone.difference_update(cleared)
            self._seen_respawn = True
            if respawn is None:
                self._adapter.notes.say(
                    "respawn",
                    f"Agent {cleared[0]!r} was flagged as done, and then observed with its flag cleared. "
                    "This is read as a respawn, at the cost of one missed action in each copy. Set "
                    "env.respawn=true to miss none, or env.respawn=false if such an agent is gone for good.",
                )
        if (respawn or self._seen_respawn) and len(ended) < len(was_alive):
            # A flag that stays set is no respawn.
            ended = {agent for agent in ended if agent in ended_before or agent not in observed}
        self.gone.update(ended)
        self.gone.intersection_update(listed)  # one that is taken out and put back has respawned
        return Fates(terminated, truncated, [agent for agent in listed if agent not in self.gone])
