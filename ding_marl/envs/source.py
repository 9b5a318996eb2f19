"""From the `env` section of a config to a spec and any number of copies."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import gymnasium

from ding_marl.config.files import merge
from ding_marl.config.imports import describe_failure
from ding_marl.envs import adapters, natives, registrations
from ding_marl.envs.adapters.base import Adapter, accepts
from ding_marl.envs.adapters.gym_api import GymAdapter
from ding_marl.envs.adapters.probe import probe_team
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.blame import Unusable, call, is_ours, our_failure
from ding_marl.envs.copies import Copies
from ding_marl.envs.copy_numbers import Lease
from ding_marl.envs.entities import declared_by, with_entities
from ding_marl.envs.factories import resolve
from ding_marl.envs.inference import infer_spec, spec_of_spaces
from ding_marl.envs.notes import Notes
from ding_marl.envs.option_checks import check_arguments, check_reading
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.sides import plays_both_sides
from ding_marl.envs.spec import EnvSpec
from ding_marl.envs.tuple_copies import TupleCopies
from ding_marl.envs.variants import Variant, arguments_of, in_words
from ding_marl.errors import ConfigError, DingMarlError

Made = TypeVar("Made", Adapter, BatchedEnv)
_IF_COPIES_CLASH = (
    "If a process can hold only one, set env_manager.process_per_copy=true. If each needs its own port or "
    "licence, set env.copy_arg. If only one can exist, set env.collector_env_num=1 and "
    "env.evaluator_env_num=0."
)


class EnvSource:
    """Makes one copy to infer the spec, and more on demand. Pickles, so that workers can make theirs."""

    def __init__(
        self,
        options: EnvOptions,
        env_fn: Callable[..., Any] | None = None,
        *,
        evaluation: bool = False,
        render: bool = False,
        notes: Notes | None = None,
    ) -> None:
        """For `evaluation`, `eval_kwargs` apply and the global state is not read."""
        self._kwargs, self._held_out = merge(options.kwargs, {}), options.eval_kwargs if evaluation else {}
        scenarios = options.evaluated_scenarios() if evaluation else options.scenarios
        self._first_scenario = next(iter(scenarios.values()), {})  # the factory may need one
        self._factory, self._adapter = resolve(options, env_fn)
        self._options, self.notes = options, notes or Notes()
        self._takes_copies = (
            _takes_num_envs(self._factory) and "num_envs" not in self._kwargs | self._held_out
        )
        if render and not self._takes_copies and accepts(self._factory, "render_mode"):
            self._held_out = self._held_out | {"render_mode": "rgb_array"}
        self._insist = env_fn is None  # `env_fn` replaces a kind of API that it does not have
        self._spare: Any = None
        self._registered: dict[str, bytes] = {}  # in a worker, the Gymnasium ids of the user's process
        self._inspected: Callable[[], Any] = _nothing
        self.title: str
        self.spec: EnvSpec
        check_arguments(options, self._factory, self._takes_copies)
        self._lease = self.lease(1)  # the inspected copy's
        try:
            self._infer(evaluation)
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                self.close()
            raise

    def lease(self, count: int) -> Lease:
        """Numbers for new copies. The inspected copy is closed first, as it may hold what they need."""
        if self._spare is not None:
            self.close()
        return Lease(self._options, count)

    def make(self, num_envs: int, first_copy: int = 0) -> BatchedEnv:
        """New copies, in this process."""
        if self.batched:
            return self.make_batched(num_envs, None)
        copies = self._copies(self.open_copy, self.lease(num_envs), first_copy)
        known = [self._inspected(), *(adapter.inner for adapter in copies.adapters)]
        if len(set(map(id, known))) < len(known):
            copies.close()
            raise ConfigError(
                "The factory returns the same environment each time. Make a new one in each call."
            )
        return copies

    def make_one(self) -> BatchedEnv:
        """A single copy: the one that was inspected, if it is still open."""
        if self._spare is None:
            return self.make(1)
        waiting, self._spare = [self._spare], None
        lease, self._lease = self._lease, self.lease(0)
        return self._copies(lambda *which: waiting.pop() if waiting else self.open_copy(*which), lease, 0)

    def make_batched(self, num_envs: int, variant: Variant) -> BatchedEnv:
        with _as_config_error(f"Could not make the environment{_with(variant)}"):
            env = self._as_batched(self._call(num_envs, 0, variant), num_envs)
        if variant is not None and not getattr(env, "resets_singly", True):
            env.close()
            raise ConfigError(
                "This vector environment restarts its copies by itself, so their arguments cannot change. "
                "Disable its autoreset, use a SyncVectorEnv, or return one plain copy from the factory."
            )
        return env if variant is None else self._same_team(env, env.spec, variant)

    def open_copy(self, number: int, variant: Variant = None) -> Adapter:
        """One copy of an environment that is not batched, with a number that the caller has leased."""
        if variant is None:
            with _as_config_error("Could not make another copy of the environment", _IF_COPIES_CLASH):
                return self._adapt(self._call(1, number))
        with _as_config_error(f"Could not make the environment{_with(variant)}", "Check those arguments."):
            adapter = self._adapt(self._call(1, number, variant))
            return self._same_team(adapter, spec_of_spaces(adapter, self._options), variant)

    def check_variants(self, variants: Iterable[Variant]) -> None:
        """Make each once, so that one that is wrong is refused before any training."""
        for variant in filter(None, variants):
            lease = self.lease(1)
            try:
                (
                    self.make_batched(1, variant)
                    if self.batched
                    else self.open_copy(lease.numbers[0], variant)
                ).close()
            finally:
                lease.release()

    def close(self) -> None:
        spare, self._spare = self._spare, None
        try:
            if spare is not None:
                spare.close()
        finally:
            self._lease.release()

    def __getstate__(self) -> dict[str, Any]:
        sent = {"_registered": self._registered or registrations.gather()}
        return (
            self.__dict__ | sent | {"_spare": None, "_inspected": _nothing, "_lease": Lease(self._options, 0)}
        )

    def _copies(self, open_copy: Callable[[int, Variant], Adapter], lease: Lease, first_copy: int) -> Copies:
        options, spec = self._options, self.spec
        team = spec if options.team is None or plays_both_sides(spec, options) else spec.subteam(options.team)
        kind = TupleCopies if TupleCopies.fits(spec) else Copies
        copies = kind(spec, open_copy, lease, bool(options.seed_globals), first_copy)
        if spec.turn_based or team is not spec:
            copies.team_keys, copies.team = options.info_keys, team.places
        return copies

    def _same_team(self, made: Made, spec: EnvSpec, variant: str) -> Made:
        names = "the environment", f"the environment{_with(variant)}"
        try:
            self.spec.require_agents_of(spec, *names)
            spec.require_agents_of(self.spec, *reversed(names))
            if self.batched and (spec.agents, spec.description["state"]) != (
                self.spec.agents,
                self.spec.description["state"],
            ):
                raise ConfigError(f"The global state or the agents' order is another{_with(variant)}.")
        except ConfigError as error:
            made.close()
            raise ConfigError(
                f"{error} Within a run the agents and spaces stay the same; to change them, use init_from."
            ) from None
        return made

    def _infer(self, evaluation: bool) -> None:
        options = self._options
        with _as_config_error("Could not make the environment"):
            env = self._call(1, self._lease.numbers[0])
            self._native = natives.detect(env)
            self.batched = isinstance(env, BatchedEnv) or self._native is not None
            if self.batched != self._takes_copies and self._native is not natives.JaxMarlEnvs:
                raise ConfigError(
                    "A factory takes `num_envs` if, and only if, it returns a batched environment. "
                    "Return one copy, change the factory's signature, or give `num_envs` in env.kwargs if "
                    "it means something else."
                )
            if self.batched:
                options.refuse_unused("the environment is already batched", "copy_arg")
                metadata = getattr(env, "metadata", None)
                self._inspect_batched(env, evaluation)
            else:
                self._inspect(env, evaluation)
                metadata = self._spare.find("metadata")
        self.spec = with_entities(
            self.spec, options.entities or declared_by(metadata), bool(options.entities)
        )
        if any(each.state for each in options.entities.values()) and not (self.spec.state or evaluation):
            raise ConfigError(
                "env.entities has a set in the global state, but none is read. Remove that set."
            )
        if self._native is not None or not self.batched:
            check_reading(options, self.spec, self.notes, evaluation)
        if options.time_limit is not None:
            self.spec = self.spec.changed(
                time_limit=min(options.time_limit, self.spec.time_limit or options.time_limit)
            )

    def _call(self, num_envs: int, number: int = 0, variant: Variant = None) -> Any:
        changes = self._first_scenario if variant is None else arguments_of(variant, self._options)
        kwargs = _own_copy(merge(merge(self._kwargs, changes), self._held_out))
        if self._takes_copies:
            kwargs["num_envs"] = num_envs
        if (name := self._options.copy_arg) is not None:
            kwargs[name] = kwargs.get(name, 0) + number
        try:
            return call(self._factory, **kwargs)
        except gymnasium.error.UnregisteredEnv:
            if not self._registered:
                raise
        # Only now, since a package that the factory imports would warn of ids that are already there.
        registrations.install(self._registered)
        return call(self._factory, **kwargs)

    def _inspect(self, env: Any, evaluation: bool) -> None:
        try:
            self._spare = adapter = self._adapt(env)
        except Exception:
            with suppress(Exception):  # it may hold a process, or be no environment at all
                env.close()
            raise
        spec_of_spaces(adapter, self._options)  # an unsupported space explains more than a failed reset
        first = adapter.reset(0)
        unsure = type(adapter) is GymAdapter and self._adapter is not GymAdapter
        if unsure and (team := probe_team(adapter, first)) is not None:
            self._adapter, self._insist = team, True
            self._spare = adapter = self._adapt(env)
            first = adapter.reset(0)
        with suppress(TypeError):  # weak, since some simulators let go only when they are collected
            self._inspected = weakref.ref(adapter.inner)
        with_state = self._options.global_state == "env" and not evaluation
        self.title, self.spec = adapter.title, infer_spec(adapter, first, self._options, with_state)

    def _inspect_batched(self, env: Any, evaluation: bool) -> None:
        batched = self._as_batched(env, 1)
        self.title, self.spec = "batched" if self._native is None else self._native.title, batched.spec
        batched.close()
        if self._native is None and not evaluation:
            unused = ("action_bins", "image_size", "image_layout", "max_entities", "global_state", "respawn")
            self._options.refuse_unused("the environment is already batched", *unused)

    def _as_batched(self, env: Any, num_envs: int) -> BatchedEnv:
        if self._native is None:
            return env
        if self._native is not natives.JaxMarlEnvs and env.num_envs != num_envs:
            raise ConfigError(
                f"The factory was asked for {num_envs} copies, and made {env.num_envs}. Pass `num_envs` on."
            )
        return self._native(env, num_envs, self._options, self.notes)

    def _adapt(self, env: Any) -> Adapter:
        if self._adapter is not None and (self._insist or self._adapter.fits(env)):
            if not self._adapter.fits(env):
                raise ConfigError(
                    f"This {type(env).__name__} does not have the API '{self._adapter.title}'. "
                    "Remove env.type to detect it."
                )
            adapter = adapters.named(self._adapter, env)
        else:
            adapter = adapters.detect(env)(env)
        adapter.notes, adapter.cut_at = self.notes, self._options.time_limit
        adapter.respawn = self._options.respawn
        return adapter


@contextmanager
def _as_config_error(what: str, advice: str = "Check the environment and env.kwargs.") -> Iterator[None]:
    try:
        yield
    except DingMarlError:
        raise
    except Unusable as error:
        raise ConfigError(f"{what}: {error}.") from None
    except Exception as error:
        if is_ours(error):
            raise our_failure(what, error) from error
        raise ConfigError(f"{what}: {describe_failure(error)}\n{advice}") from error


def _with(variant: Variant) -> str:
    return "" if variant is None else f" with {in_words(variant)}"


def _nothing() -> None:
    return None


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
