"""The rewards of a PettingZoo AEC environment, which states them twice: in `rewards` and through `last()`."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ding_marl.envs.adapters.base import Adapter, accepts, reward_of
from ding_marl.envs.blame import call


class Ledger:
    """Pays `rewards` as each move is made, and makes up the difference to what `last()` pays."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._env = adapter, adapter.env
        # PettingZoo's own last() only looks the reward up, which is quicker done here.
        methods = [getattr(type(each), "last", None) for each in _layers(self._env)]
        self._own_last = any(each and not each.__module__.startswith("pettingzoo.") for each in methods)
        self._takes_observe = self._own_last and accepts(self._env.last, "observe")
        self.last_differs = False
        self.begin()

    def begin(self) -> None:
        self._due: dict[Any, float] = defaultdict(float)
        self._since_move: dict[Any, float] = defaultdict(float)
        self._in_episode: dict[Any, float] = defaultdict(float)  # from `rewards` alone
        self.reborn: set[Any] = set()  # until they move, last() may still speak of their earlier life

    def moved(self, mover: Any, present: Iterable[Any]) -> None:
        self._since_move[mover] = 0.0
        rewards = getattr(self._env, "rewards", {})
        for agent in present:
            if reward := reward_of(agent, rewards.get(agent, 0.0)):
                self._due[agent] += reward
                self._since_move[agent] += reward
                self._in_episode[agent] += reward

    def settle(self, agent: Any) -> None:
        """Compare with what `last()` would give `agent` now."""
        stated, paid = None if agent in self.reborn else self._from_last(agent), self._since_move[agent]
        if stated is None or _agree(stated, paid):
            return
        # Two common slips: `_cumulative_rewards` is never added to, or never cleared.
        if _agree(stated, self._in_episode[agent]) or (stated == 0 and not self.last_differs):
            used = "`rewards` is used. Keep `_cumulative_rewards` as the sum since the agent's last move"
        else:
            used = "What last() pays is used, as in PettingZoo's own loop"
            self.last_differs = True
            self._due[agent] += stated - paid
            self._since_move[agent] = stated
        self._adapter.notes.say(
            f"last() {used}",
            f"`rewards` and last() disagree: since its last move, agent {agent!r} got {paid:g} from "
            f"`rewards` and {stated:g} from last(). {used}.",
        )

    def take(self) -> dict[Any, float]:
        due, self._due = self._due, defaultdict(float)
        return due

    def _from_last(self, agent: Any) -> float | None:
        env = self._env
        if not self._own_last:
            stated = getattr(env, "_cumulative_rewards", {}).get(agent)
            return None if stated is None else reward_of(agent, stated)
        # last() speaks of the selected agent only.
        holder = next((each for each in _layers(env) if "agent_selection" in vars(each)), None)
        if holder is None:
            return reward_of(agent, call(env.last)[1]) if agent == env.agent_selection else None
        selected, holder.agent_selection = holder.agent_selection, agent
        try:
            quietly = {"observe": False} if self._takes_observe else {}
            return reward_of(agent, call(env.last, **quietly)[1])
        finally:
            holder.agent_selection = selected


def _layers(env: Any) -> list[Any]:
    """The environment's wrappers from the outside in, and then itself."""
    inner = vars(env).get("env")
    return [env, *(_layers(inner) if hasattr(inner, "agent_iter") else ())]


def _agree(first: float, second: float) -> bool:
    return first == second or math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-7)
