"""Choosing what fills each of a policy's roles: a user's own model, or a section of the config."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeGuard

from torch import nn

from ding_marl.config import Component
from ding_marl.config.imports import describe_failure
from ding_marl.errors import ConfigError, notice
from ding_marl.model.adopt import adopt
from ding_marl.model.communication import Talking
from ding_marl.model.havac import HAVAC, HAVACOptions
from ding_marl.model.options import CHECKED, ModelOptions
from ding_marl.model.role import ActorKind, CriticKind, Role
from ding_marl.model.team import ActorCritic
from ding_marl.registry import MODEL_REGISTRY

UserModel = nn.Module | Callable[..., nn.Module]


class Networks:
    """Makes a policy's networks as it asks for them: the actor first, then any critics."""

    def __init__(
        self, base: Role, section: Component, critic_section: Component | None, given: UserModel | None
    ) -> None:
        """`base` holds what all the roles have in common. `given` is the user's `model=`."""
        self._base, self._section, self._critic_section = base, section, critic_section
        self._given: Any = _function_of(section) if given is None else given
        self.given, self._overrides_section = given, given is not None
        self._model: nn.Module | None = None  # `given`, or what it first made
        self._own_critic: Any = None
        self._built: list[tuple[Role, nn.Module, Component | None]] = []  # each with the section that made it

    def actor(self, kind: ActorKind = "policy", last_action: bool = False) -> Any:
        """A TeamNetwork. Each call gives one with weights of its own."""
        role = dataclasses.replace(self._base, kind=kind, last_action=last_action)
        if self._given is None:
            return self._from_section(self._section, role)
        if kind == "in_order":
            raise ConfigError(
                "MAT cannot use a model of your own. Leave out `model`, and shape the transformer with the "
                "keys of policy.model; or use mappo, which takes a TeamNetwork."
            )
        own = _made(self._given, role)
        if self._model is not None:
            own = copy.deepcopy(own)
        elif isinstance(own, ActorCritic):
            self._model, self._own_critic = own, own.critic
        elif isinstance(own, HAVAC):
            self._model = self._own_critic = own
        else:
            self._model, self._own_critic = own, self._given if _takes_role(self._given) else None
        if isinstance(own, ActorCritic):
            keeps_config = own.actor is None and self._overrides_section
            own = _made(_function_of(self._section) if keeps_config else own.actor, role)
        if own is None:
            return self._from_section(self._usual(role), role)
        if isinstance(own, nn.ModuleList):
            role = dataclasses.replace(role, share_params=False)
        return self._keep(role, adopt(own, role), None)

    def critic(
        self, kind: CriticKind = "team", count: int = 1, own_action: bool = False, for_team: bool = False
    ) -> Any:
        """The first call gives the user's critic, if there is one. Further calls give new networks."""
        if not self._built:
            raise ConfigError("In build(), call self.networks.actor() before self.networks.critic().")
        actor_role, actor, actor_section = self._built[0]
        memory: Any = actor.hidden_size
        role = dataclasses.replace(
            self._base, kind=kind, count=count, memory_size=memory, own_action=own_action
        )
        own, first = self._own_critic, len(self._built) == 1
        if self._critic_section is not None:
            if isinstance(own, nn.Module):
                raise ConfigError("policy.critic_model is set, but the given model has a critic. Remove one.")
            own = _function_of(self._critic_section)
        made = _made(own, role) if first or not isinstance(own, nn.Module) else None
        if made is not None:
            if count > 1 and made is not own and not isinstance(made, nn.ModuleList):
                made = nn.ModuleList([made, *(_made(own, role) for _ in range(count - 1))])
            role = dataclasses.replace(role, share_params=actor_role.share_params)
            return self._keep(role, adopt(made, role), None)
        section = self._critic_section if is_built_in(self._critic_section) else self._usual(role)
        if section is self._critic_section:
            section.refuse_unused("policy.critic_model builds no actor", *section.actor_keys, "communication")
        if isinstance(section, HAVACOptions) and actor_section is None and first:
            # Drawn and dropped, so that a seed gives a critic the same weights beside any actor.
            section.build(dataclasses.replace(self._base, kind="policy"))
        return self._from_section(section, dataclasses.replace(role, for_team=for_team))

    def critic_option(self, key: str) -> Any:
        """The value of a key that policy.critic_model or policy.model may have; one that was changed wins."""
        sections = [each for each in (self._critic_section, self._section) if each and hasattr(each, key)]
        changed = [each for each in sections if getattr(each, key) != _default(each, key)]
        return next((getattr(each, key) for each in (*changed, *sections)), None)

    def finish(self) -> nn.Module:
        """Speak of what was given and not used. Gives the model as its user knows it."""
        if not self._built:
            raise ConfigError(
                "This policy's build() never calls self.networks.actor(). Build its actor with that."
            )
        (actor_role, actor, section), *critics = self._built
        if not critics and (self._critic_section is not None or isinstance(self._own_critic, nn.Module)):
            raise ConfigError(
                "This policy has no critic that a model could replace. Give it the actor alone, and leave "
                "policy.critic_model unset."
            )
        if is_built_in(self._section):
            self._note_unused(self._section)
        if self._given is None and isinstance(section, ModelOptions) and critics and critics[0][2] is section:
            return (
                actor
                if section.communication
                else section.whole(actor, critics[0][1], (actor_role, critics[0][0]))
            )
        return actor if self._model is None else self._model

    def _note_unused(self, section: ModelOptions) -> None:
        built = {role.is_critic for role, _, source in self._built if source is section}
        keys = {key for key, value in section if value != _default(section, key)}
        if True in built:
            keys &= set() if False in built else {*section.actor_keys, "communication", "neighbours"}
        elif built:
            keys = {key for key in keys if key.startswith("critic_")}
        if unused := sorted(keys - {"type", "twin_critic", *CHECKED}):
            notice(
                "Another model replaces the config's, so these keys of policy.model are unused: "
                f"{', '.join(unused)}."
            )

    def _usual(self, role: Role) -> ModelOptions:
        """policy.model if it serves the role, or else the built-in model that does, at its defaults."""
        section = self._section  # a user's entry that borrows built-in Options shapes its critic with them
        usable = role.is_critic or is_built_in(section)
        if usable and isinstance(section, ModelOptions) and role.kind in section.roles:
            return section
        return MODEL_REGISTRY.get(name := _serving(role)).Options(type=name)

    def _from_section(self, section: Any, role: Role) -> Any:
        if role.kind not in section.roles:
            key = "policy.critic_model" if role.is_critic else "policy.model"
            raise ConfigError(
                f"This policy cannot use the model '{section.type}'. Set {key}.type={_serving(role)}."
            )
        network = section.build(role)
        if section.communication and not role.is_critic:
            if role.kind not in ("q", "policy", "categorical"):
                raise ConfigError(
                    "This policy cannot use policy.model.communication. Remove it, or use a value-based or "
                    "on-policy learner such as qmix or mappo."
                )
            network = Talking(network, role, section.neighbours)
        return self._keep(role, network, section)

    def _keep(self, role: Role, network: nn.Module, section: Component | None) -> Any:
        self._built.append((role, network, section))
        return network


def _default(section: Component, key: str) -> Any:
    return getattr(type(section).model_fields.get(key), "default", None)


def _serving(role: Role) -> str:
    sections = {name: getattr(MODEL_REGISTRY.get(name), "Options", None) for name in MODEL_REGISTRY.names()}
    return next(name for name, section in sections.items() if role.kind in getattr(section, "roles", ()))


def is_built_in(section: Component | None) -> TypeGuard[ModelOptions]:
    """A user's entry may borrow a built-in one's Options, and is still called as a function."""
    return isinstance(section, ModelOptions) and MODEL_REGISTRY.get(section.type).__module__.startswith(
        "ding_marl."
    )


def _function_of(section: Component) -> Callable[..., Any] | None:
    """A user's registered model, with its keys filled in; None for a built-in one."""
    if is_built_in(section):
        return None
    return functools.partial(MODEL_REGISTRY.get(section.type), **section.arguments())


def _takes_role(make: Any) -> bool:
    """One with a default is the user's own argument, which happens to have that name."""
    is_function = callable(make) and not isinstance(make, nn.Module)
    role = inspect.signature(make).parameters.get("role") if is_function else None
    return role is not None and role.default is role.empty


def _made(model: Any, role: Role) -> Any:
    """`model` if it is a module or None, or else what that function makes."""
    if model is None or isinstance(model, nn.Module):
        return model
    try:
        made = model(role.spec, role=role) if _takes_role(model) else model(role.spec)
    except Exception as error:
        raise ConfigError(
            f"Could not build the model from the environment's spec: {describe_failure(error)}"
        ) from error
    if not isinstance(made, nn.Module) and not (made is None and role.is_critic and _takes_role(model)):
        raise ConfigError(f"The model's function returned a {type(made).__name__}. Return a torch.nn.Module.")
    return made
