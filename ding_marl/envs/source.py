"""From the `env` section of a config to a spec and any number of copies."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from ding_marl.config.files import merge
from ding_marl.config.imports import describe_failure, is_file_name, load_module, load_object
from ding_marl.config.sent_files import relocated
from ding_marl.envs import adapters
from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.adapters.base import Adapter
from ding_marl.envs.adapters.gym_api import accepts
from ding_marl.envs.adapters.pettingzoo_api import simultaneous
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.codec import leaves
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import kind_of
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError, DingMarlError, notice
from ding_marl.registry import ENV_REGISTRY

_PACKAGE_OF_PREFIX = {
    "Foraging": "lbforaging",
    "rware": "rware",
    "MiniGrid": "minigrid",
    "BabyAI": "minigrid",
}


class EnvSource:
    """Makes one copy to infer the spec, and more on demand. Pickles, so that workers can make theirs."""

    def __init__(
        self,
        options: EnvOptions,
        env_fn: Callable[..., Any] | None = None,
        *,
        evaluation: bool = False,
        render: bool = False,
    ) -> None:
        """For `evaluation`, `eval_kwargs` apply and the global state is not read."""
        self._kwargs = merge(options.kwargs, options.eval_kwargs if evaluation else {})
        self._factory, self._adapter = _resolve(options, env_fn)
        self.batched = _takes_num_envs(self._factory) and "num_envs" not in self._kwargs
        if render and not self.batched and accepts(self._factory, "render_mode"):
            self._kwargs["render_mode"] = "rgb_array"
        self._insist = env_fn is None  # `env_fn` replaces a kind of API that it does not have
        self._time_limit = options.time_limit
        self._spare: Any = None
        with _as_config_error("Could not make the environment"):
            env = self._call(1)
            if isinstance(env, BatchedEnv) != self.batched:
                raise ConfigError(
                    "A factory takes `num_envs` if, and only if, it returns a BatchedEnv. Change its "
                    "signature, or give `num_envs` in env.kwargs if it means something else."
                )
            if self.batched:
                self.title, self.spec = "batched", env.spec
                if not evaluation:
                    options.refuse_unused(
                        "the environment is already batched", "action_bins", "image_size", "global_state"
                    )
                env.close()
            else:
                self._spare = self._adapt(env)
                self.title, self.spec = self._spare.title, _infer_spec(self._spare, options, evaluation)
        if options.time_limit is not None:
            self.spec = self.spec.changed(
                time_limit=min(options.time_limit, self.spec.time_limit or options.time_limit)
            )

    def make(self, num_envs: int, first_copy: int = 0) -> BatchedEnv:
        """New copies, in this process."""
        with _as_config_error("Could not make the environment"):
            if self.batched:
                return self._call(num_envs)
            made = [self._adapt(self._call(1)) for _ in range(num_envs)]
        known = made if self._spare is None else [*made, self._spare]
        if len({id(adapter.inner) for adapter in known}) < len(known):
            raise ConfigError(
                "The factory returns the same environment each time. Make a new one in each call."
            )
        return AdaptedEnvs(self.spec, made, first_copy)

    def make_one(self) -> BatchedEnv:
        """A single copy: the one that was inspected, if it is still open."""
        spare, self._spare = self._spare, None
        return self.make(1) if spare is None else AdaptedEnvs(self.spec, [spare])

    def close(self) -> None:
        if self._spare is not None:
            self._spare.close()
            self._spare = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_spare": None}

    def _call(self, num_envs: int) -> Any:
        return self._factory(**_own_copy(self._kwargs), **({"num_envs": num_envs} if self.batched else {}))

    def _adapt(self, env: Any) -> Adapter:
        if self._adapter is not None and (self._insist or self._adapter.fits(env)):
            if not self._adapter.fits(env):
                raise ConfigError(
                    f"This {type(env).__name__} does not have the API '{self._adapter.title}'. "
                    "Remove env.type to detect it."
                )
            adapter = self._adapter(env)
        else:
            env = simultaneous(env)
            adapter = adapters.detect(env)(env)
        adapter.cut_at = self._time_limit
        return adapter


@contextmanager
def _as_config_error(what: str) -> Iterator[None]:
    try:
        yield
    except DingMarlError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{what}: {describe_failure(error)}\nCheck the environment and env.kwargs."
        ) from error


def _own_copy(value: Any) -> Any:
    """New dicts and lists, since an environment may change what it is given. Other objects are shared."""
    if type(value) is dict:
        return {key: _own_copy(member) for key, member in value.items()}
    return [_own_copy(member) for member in value] if type(value) is list else value


def _takes_num_envs(factory: Callable[..., Any]) -> bool:
    try:
        return "num_envs" in inspect.signature(factory).parameters
    except (TypeError, ValueError):
        return False


def _resolve(
    options: EnvOptions, env_fn: Callable[..., Any] | None
) -> tuple[Callable[..., Any], type[Adapter] | None]:
    """The factory, and the adapter if the config names one."""
    if env_fn is not None:
        if not callable(env_fn):
            raise ConfigError("env_fn must make an environment, not be one. Pass `lambda: MyEnv()`.")
        named = ENV_REGISTRY.get(options.type) if options.type and options.type in ENV_REGISTRY else None
        return env_fn, named if _is_adapter(named) else None
    family, task = options.type, options.env_id
    if family is None and task is not None and task.partition("/")[0] in ENV_REGISTRY and ":" not in task:
        family, _, task = task.partition("/")
    entry = None if family is None else ENV_REGISTRY.get(family)
    if entry is not None and not _is_adapter(entry):
        return (functools.partial(entry, task) if task else entry), None
    if not task:
        raise ConfigError(
            "No environment is given. Set env.env_id (--env on the command line), or pass env_fn."
        )
    return _find_factory(task), entry


def _is_adapter(entry: Any) -> bool:
    return isinstance(entry, type) and issubclass(entry, Adapter)


def _find_factory(env_id: str) -> Callable[..., Any]:
    source, _, name = env_id.rpartition(":")
    if is_file_name(env_id) or (source and all(word.isidentifier() for word in name.split("."))):
        factory = load_object(relocated(env_id))
        if not callable(factory):
            raise ConfigError(
                f"'{env_id}' is a {type(factory).__name__}. "
                "Name a function or class that makes an environment."
            )
        return factory
    package = source or _PACKAGE_OF_PREFIX.get(name.partition("-")[0])
    if package:
        load_module(relocated(package))
    try:
        return functools.partial(_make_registered, gymnasium.spec(name))
    except gymnasium.error.Error as error:
        raise ConfigError(
            f"Unknown environment '{env_id}': {error}\nWrite package.module:factory, path/file.py:factory, "
            "a Gymnasium id (package:Id-v0 imports the package first), or a task such as mpe/simple_spread."
        ) from None


def _make_registered(registered: Any, /, **kwargs: Any) -> Any:
    # Gymnasium would keep this argument for a wrapper, and the environment would still stop at its default.
    if (limit := "max_episode_steps") in registered.kwargs and limit in kwargs:
        registered = dataclasses.replace(registered, kwargs=registered.kwargs | {limit: kwargs.pop(limit)})
    return gymnasium.make(registered, **{"disable_env_checker": True} | kwargs)


def _infer_spec(adapter: Adapter, options: EnvOptions, evaluation: bool) -> EnvSpec:
    def build(state_space: Any) -> EnvSpec:
        return EnvSpec.from_spaces(
            adapter.observation_spaces,
            adapter.action_spaces,
            state_space,
            masked=True,  # a mask may first turn up in the middle of an episode
            turn_based=adapter.turn_based,
            time_limit=adapter.time_limit(),
            language=adapter.language,
            action_bins=options.action_bins,
            image_size=options.image_size,
        )

    spec = build(None)
    kinds = {leaf["kind"] for group in spec.groups for _, leaf in leaves(group.action.description)}
    if options.action_bins is not None and "bins" not in kinds:
        raise ConfigError(
            "env.action_bins is set but unused, because no agent has continuous actions. Remove it."
        )
    tick = adapter.reset(0)
    if options.global_state == "env" and not evaluation:
        spec = build(_state_space(adapter))
    if misfit := AdaptedEnvs(spec, [adapter]).first_misfit(tick):
        raise ConfigError(f"The environment's first reset does not fit its spaces: {misfit}.")
    in_info = any(isinstance(info, Mapping) and "action_mask" in info for info in tick.infos.values())
    return spec.changed(masks_in_info=in_info)


def _state_space(adapter: Adapter) -> Any:
    """The space of the state that the environment really gives, or None."""
    try:
        state = adapter.state()
    except Exception as error:
        # PettingZoo's placeholder raises AttributeError if the environment has no `metadata`.
        placeholder = (
            getattr(getattr(adapter.inner, "state", None), "__module__", "") == "pettingzoo.utils.env"
        )
        if callable(adapter.find("state")) and not placeholder and not isinstance(error, NotImplementedError):
            notice(f"state() raised {describe_failure(error)}; using the observations as the global state.")
        return None
    if state is None:
        return None
    declared = adapter.state_space()
    if kind_of(declared) in ("Dict", "Tuple"):
        fits = isinstance(state, Mapping | tuple | list)
    else:
        fits = declared is not None and declared.shape == (
            () if np.isscalar(state) else getattr(state, "shape", None)
        )
    return declared if fits else _space_like(state)


def _space_like(value: Any) -> Any:
    if isinstance(value, Mapping):
        return gymnasium.spaces.Dict({key: _space_like(member) for key, member in value.items()})
    if isinstance(value, tuple | list) and len({np.shape(member) for member in value}) > 1:
        return gymnasium.spaces.Tuple([_space_like(member) for member in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ConfigError(
            f"state() gives a {type(value).__name__}, not numbers. "
            "Return an array, or set env.global_state=observations."
        )
    if array.dtype == np.uint8:
        return gymnasium.spaces.Box(0, 255, array.shape, np.uint8)
    return gymnasium.spaces.Box(-np.inf, np.inf, array.shape)
