"""A JaxMARL environment, whose pure functions are mapped over the copies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs.adapters.base import lineage
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.natives import arrays
from ding_marl.envs.notes import Notes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import kind_of
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError

_STATE = "world_state"


class JaxMarlEnvs(BatchedEnv):
    title = "JaxMARL"

    def __init__(self, env: Any, num_envs: int, options: EnvOptions, notes: Notes) -> None:
        import jax

        if "jaxmarl.MultiAgentEnv" not in lineage(env):
            raise ConfigError(
                f"A {type(env).__name__} resets itself, and so hides each final observation. Return the "
                "environment without JaxMARL's wrappers."
            )
        # Shapes are measured, since some environments declare others than they give.
        seen, state = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        try:
            masked = jax.eval_shape(env.get_avail_actions, state) is not None
        except NotImplementedError:
            masked = False
        has_state = _STATE in seen and options.global_state == "env"
        limit = getattr(env, "max_steps", None)
        spec = EnvSpec.from_spaces(
            {agent: _space_like(seen[agent]) for agent in env.agents},
            {agent: _action_space(env.action_space(agent)) for agent in env.agents},
            _space_like(seen[_STATE]) if has_state else None,
            masked=masked,
            time_limit=None if limit is None else int(limit),
            **options.reading_of_spaces(),
        )
        super().__init__(spec, num_envs)

        def masks(state: Any) -> Any:
            return env.get_avail_actions(state) if masked else None

        def reset(seed: Any) -> Any:
            key, used = jax.random.split(jax.random.PRNGKey(seed))
            observations, state = env.reset(used)
            return (key, state), observations, masks(state)

        def step(carried: Any, actions: Any) -> Any:
            key, used = jax.random.split(carried[0])
            observations, state, *rest = env.step_env(used, carried[1], actions)  # `step` would reset
            return (key, state), observations, masks(state), *rest

        def choose(starts: Any, new: Any, old: Any) -> Any:
            return jax.tree.map(lambda a, b: jax.numpy.where(starts, a, b), new, old)

        self._reset, self._step, self._choose = (jax.jit(jax.vmap(each)) for each in (reset, step, choose))
        self._carried: Any = None  # each copy's key and state

    @staticmethod
    def fits(env: Any) -> bool:
        return not lineage(env).isdisjoint(("jaxmarl.MultiAgentEnv", "jaxmarl.JaxMARLWrapper"))

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        # Every copy is computed, since each new shape would be compiled anew.
        starts, all_seeds = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, np.uint32)
        starts[indices], all_seeds[indices] = True, seeds
        fresh, observations, masks = self._reset(all_seeds)
        self._carried = fresh if self._carried is None else self._choose(starts, fresh, self._carried)
        self._observe(observations, masks, indices)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        self._carried, observations, masks, rewards, dones, infos = self._step(
            self._carried, arrays.actions_by_agent(self, actions)
        )
        self._observe(observations, masks, np.flatnonzero(active))
        outcome = self.outcome
        outcome.done[:] = dones["__all__"]
        # JaxMARL has one flag for both kinds of end.
        late = outcome.done & (self.observed.clock + 1 >= (self.spec.time_limit or np.inf))
        for agent, (_, _, place) in self.spec.places.items():
            outcome.reward[:, place] = rewards[agent]
            outcome.terminated[:, place] = np.asarray(dones[agent]) & ~late
        outcome.truncated[:] = late[:, None]
        return arrays.info_means([infos], self.num_envs, self.spec.agent_num)

    def _observe(self, observations: Mapping, masks: Mapping | None, rows: np.ndarray) -> None:
        arrays.observe(self, observations, rows)
        if self.spec.state is not None:
            state = arrays.to_numpy(observations[_STATE])
            arrays.encode_rows(self.spec.state, state, self.observed.state, rows)
        for agent, (number, member, _) in self.spec.places.items():
            if masks is not None and (mask := self.observed.mask[number]) is not None:
                mask[rows, member] = np.asarray(masks[agent])[rows].reshape(-1, mask.shape[-1])


def _space_like(value: Any) -> Any:
    if isinstance(value, Mapping):
        return spaces.Dict({key: _space_like(member) for key, member in value.items()})
    if value.dtype == np.uint8:
        return spaces.Box(0, 255, value.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, value.shape)


def _action_space(space: Any) -> Any:
    kind = kind_of(space)
    if kind == "Discrete":
        return spaces.Discrete(int(space.n))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    if kind != "Box":
        raise ConfigError(f"JaxMARL's {kind} actions are not supported. Use Discrete, MultiDiscrete or Box.")
    low, high = (np.broadcast_to(np.float32(bound), space.shape) for bound in (space.low, space.high))
    return spaces.Box(low, high)
