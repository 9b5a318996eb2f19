"""Variants of a batched environment, whose copies cannot be made anew one by one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.envs.batched import BatchedEnv, BatchedWrapper, step_calls_of
from ding_marl.envs.variants import Mixture, Variant


class Generations(BatchedWrapper):
    """Keeps a whole environment for each variant in play, and uses the rows whose episodes are of it.

    Until a variant is asked for, it only passes calls on to `env`, whose arrays it goes on using.
    """

    def __init__(self, env: BatchedEnv, make: Callable[[int, Variant], BatchedEnv]) -> None:
        self._env, self._make, self.spec, self.num_envs = env, make, env.spec, env.num_envs
        self._mixture = Mixture()
        self._made: dict[Variant, BatchedEnv] = {}
        self._rows: dict[BatchedEnv, np.ndarray] = {env: np.ones(env.num_envs, bool)}

    observed = property(lambda self: self._env.observed)
    outcome = property(lambda self: self._env.outcome)

    def set_variants(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        if not self._made and self._mixture == Mixture():
            self._env.reset(indices, seeds)
            return
        drawn = [self._mixture.draw(seed) for seed in seeds.tolist()]
        for rows in self._rows.values():
            rows[indices] = False
        for variant in dict.fromkeys(drawn):
            env, theirs = self._generation(variant), np.array([each == variant for each in drawn])
            self._rows[env][indices[theirs]] = True
            self._through(env, indices[theirs], env.reset, indices[theirs], seeds[theirs])
        for variant in [each for each in self._made if each not in self._mixture.variants]:
            if not self._rows[self._made[variant]].any():
                del self._rows[env := self._made.pop(variant)]
                env.close()

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray] | None:
        if not self._made:
            return self._env.step(actions, active)
        info: dict[str, np.ndarray] = {}
        for env, rows in self._rows.items():
            if (own := active & rows).any():
                for name, values in (self._through(env, own, env.step, actions, own) or {}).items():
                    np.copyto(info.setdefault(name, np.full(self.num_envs, np.nan)), values, where=own)
        return info

    def calm_steps(self) -> int:
        return 0 if self._made else self._env.calm_steps()

    def step_calls(self, actions: Sequence[np.ndarray], active: np.ndarray) -> list[functools.partial] | None:
        return step_calls_of(self._env, actions, active)

    def native(self, index: int) -> tuple[Any, Any]:
        return next(env for env, rows in self._rows.items() if rows[index]).native(index)

    def state_dict(self) -> dict[str, Any] | None:
        first = self._env.state_dict()
        if first is None or not self._made:
            return first
        made = [
            [variant, self._rows[env], env.state_dict(), tree.arrays(env.observed)]
            for variant, env in self._made.items()
        ]
        return {"generations": made, "first": first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.keys() != {"generations", "first"}:
            self._env.load_state_dict(state)
            return
        self._env.load_state_dict(state["first"])
        for variant, rows, saved, observed in state["generations"]:
            env = self._generation(variant)
            self._rows[env][:] = rows
            self._rows[self._env][rows] = False
            env.load_state_dict(saved)
            tree.restore(env.observed, observed)

    def close(self) -> None:
        for env in self._rows:
            env.close()

    def _generation(self, variant: Variant) -> BatchedEnv:
        if variant not in self._made:
            self._made[variant] = env = self._make(self.num_envs, variant)
            self._rows[env] = np.zeros(self.num_envs, bool)
        return self._made[variant]

    def _through(self, env: BatchedEnv, rows: np.ndarray, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of `env`, and take only `rows` of what it writes."""
        ours, theirs = (self.observed, self.outcome), (env.observed, env.outcome)
        if env is self._env:
            others = tree.index(ours, ~rows)
            result = method(*arguments)
            tree.assign(ours, ~rows, others)
            return result
        tree.assign(_set_by_runner(env), ..., _set_by_runner(self))
        result = method(*arguments)
        tree.assign(ours, rows, tree.index(theirs, rows))
        return result


def _set_by_runner(env: BatchedEnv) -> tuple[Any, ...]:
    return env.observed.alive, env.observed.acts, env.observed.clock, env.outcome
