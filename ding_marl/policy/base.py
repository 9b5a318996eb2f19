"""The contract between an algorithm and the stages that train it."""

import contextlib
import copy
import dataclasses
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.config.files import merge, nest
from ding_marl.data import Batch, tree
from ding_marl.envs import EnvSpec, Group
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import summarize
from ding_marl.errors import ConfigError, notice, require_same_keys
from ding_marl.exploration import Exploration
from ding_marl.model import Role, TeamNetwork
from ding_marl.model.backend import Backend
from ding_marl.model.build import Networks, UserModel, is_built_in
from ding_marl.model.inputs import GlobalState, TeamAsSet
from ding_marl.model.tape import TapedMeter, fresh
from ding_marl.model.taped import Result
from ding_marl.model.typed_shapes import check_typed_shapes
from ding_marl.policy.acting import ActingNetwork
from ding_marl.policy.actor import Actor
from ding_marl.policy.options import PolicyOptions
from ding_marl.policy.parts.optimizer import Optimizer
from ding_marl.policy.parts.replay import OffPolicyOptions
from ding_marl.policy.parts.rewards import Rewards
from ding_marl.policy.parts.target import Target, TargetOptions
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.normalizers import Standardizer

Module = TypeVar("Module", bound=nn.Module)


class Behavior(NamedTuple):
    """How a team acts while it collects."""

    network: TeamNetwork
    exploration: Exploration
    last_action: bool = False  # each agent's vector ends with its last action


class Update(NamedTuple):
    metrics: dict[str, float]
    gradient_steps: int = 1  # minibatches, each for the whole team
    errors: Tensor | None = None  # [B] each sequence's mean absolute TD error, for prioritized replay


class Policy(ABC):
    """An algorithm's networks and its update. `serial_pipeline` returns the trained one.

    Its `Options` declare what it learns from: fresh rollouts; or, if they extend `OffPolicyOptions`,
    replayed episodes; or, if they extend `TransitionOptions`, replayed steps.
    """

    Options: ClassVar[type[PolicyOptions]] = PolicyOptions
    options: PolicyOptions  # annotate it again beside a new `Options`, so that type checkers know its keys
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "multi_discrete", "continuous")
    own_rewards: ClassVar[bool] = False  # each agent learns from its own reward, not the team's
    reads_state: ClassVar[bool] = True  # `state`, whose statistics are then kept and saved
    default_n_sample: ClassVar[int] = 1024
    imagined_steps: ClassVar[int | None] = None  # of a whole run in a world model; default: by `off_policy`
    needs_teacher: ClassVar[bool] = False  # it learns nothing by itself
    imitates_until = 0  # the step up to which a teacher's stage trains the acting network
    score_unit: ClassVar[float] = 1.0  # a gap between two choices' scores that is like 1 between logits
    off_policy: ClassVar[bool] = False  # follows from `Options`
    tapeable: ClassVar[bool] = False  # a subclass that sets it keeps the rules of `model/tape.py`
    run_dir: Path

    def __init_subclass__(cls) -> None:
        replays = issubclass(cls.Options, OffPolicyOptions)
        if vars(cls).get("off_policy", replays) != replays:
            raise ConfigError(
                f"{cls.__name__}.off_policy contradicts its Options. Remove it: a policy learns from a "
                "replay if its Options extend OffPolicyOptions, and otherwise from fresh rollouts."
            )
        cls.off_policy = replays

    def __init__(
        self,
        spec: EnvSpec,
        options: Any,
        env_options: EnvOptions,
        model: UserModel | None,
        seed: np.random.SeedSequence,
        costs: Sequence[str] = (),
    ) -> None:
        """`costs` are the keys of `info` that the run limits."""
        self.check_fits(spec, options.type)
        check_typed_shapes(options.model, spec)
        reads_sets = _reads_sets(spec, options, model)
        spec = spec if reads_sets else spec.without_entities()
        self.spec, self.options, self.env_options = spec, options, env_options
        self.backend = Backend(options.cuda, options.fused, options.device)
        self.device, learn = self.backend.device, self.options.learn
        self.rng, self.meter, self.env_step = np.random.default_rng(seed), TapedMeter(), 0
        self.plays_sampled = self.options.eval.actions == "sampled"  # evaluation may change it
        self.modules = nn.ModuleDict()
        self._tapes: dict[tuple[str, int], Any] = {}
        self.optimizers: dict[str, Optimizer] = {}
        self._attributes: dict[str, tuple[Any, str]] = {"env_step": (self, "env_step")}
        self._at_first: dict[str, Any] = {}
        with_clock = options.critic_clock or env_options.time_limit_is_terminal
        self.state = (
            TeamAsSet(spec, options.obs_norm, with_clock, options.entities.attention())
            if reads_sets
            else GlobalState(spec, options.obs_norm, with_clock)
        )
        self.state.shape = dataclasses.replace(self.state.shape, convolutions=options.convolutions)
        self.rewards = self.add_module(
            "rewards",
            Rewards(spec.agent_num, self.own_rewards, learn.value_norm, learn.standardizes_rewards()),
        )
        base = Role(
            "policy",
            spec,
            self.state.shape,
            options.share_params,
            clock_size=self.state.clock.size,
            value_norm=learn.value_norm,
        )
        self.networks = Networks(base, options.model, options.critic_model, model)

        network, self.exploration, last_action = self.build()
        self.acting = self.add_module("acting", ActingNetwork(spec, network, options.obs_norm, last_action))
        self.multipliers = dict.fromkeys(costs, 0.0)  # each cost's price in reward, which a stage sets
        for name in costs:
            self.add_cost(name)
        self.model = self.networks.finish()
        if self.reads_state and self.state not in self.modules.modules():
            self.add_module("state", self.state)
        self._check_all_is_saved()
        Backend.make_plain(self.modules.eval())  # a given model may have been in another run
        for module in self.modules.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN gives no gradients in evaluation mode
                module.train().dropout = 0.0
            elif isinstance(module, Standardizer):
                module.robust = options.robust_norm

    @abstractmethod
    def build(self) -> Behavior:
        """Make the networks with `self.networks`, and declare all that has state with the `add_` methods."""

    def add_cost(self, name: str) -> None:
        """Learn to trade `steps.info[name]` against the reward, at the price `multipliers[name]`."""
        raise ConfigError(
            f"'{self.options.type}' cannot keep to constraints. Use mappo, ippo, happo or hatrpo; or masac, "
            "hasac or isac."
        )

    def before_updates(self, rollout: Batch) -> None:
        """Take note of a fresh rollout before learning from anything."""
        self.rewards.update(rollout)

    @abstractmethod
    def update(self, batch: Batch) -> Update:
        """Learn from a rollout or, if `off_policy`, from a sample of the replay."""

    def after_updates(self, rollout: Batch) -> None:
        """Update the observation normalisers, which must not change between collection and update."""
        observed = tree.index(rollout.observed, slice(-1))
        self.acting.update_normalizers(observed, rollout.steps.valid)
        if self.reads_state:
            self.state.update(observed, rollout.steps.valid)

    def updates_per_iteration(self, steps: int) -> int | None:
        """Gradient steps after collecting `steps`, if that is known beforehand."""
        return self.options.learn.update_per_collect if isinstance(self.options, OffPolicyOptions) else None

    # Each name below is a key of the checkpoint, so it must not change once runs exist.

    def add_module(self, name: str, module: Module) -> Module:
        """Move `module` to the device, and save it with the run."""
        _require_new(name, self.modules)
        self.modules[name] = module.to(self.device)
        return module

    def add_optimizer(
        self,
        name: str,
        module: nn.Module,
        learning_rate: float,
        clip: float | None = None,
        kind: str = "adam",
    ) -> Optimizer:
        """For the parameters of `module`, with `clip` as the largest gradient norm."""
        _require_new(name, self.optimizers)
        self.optimizers[name] = Optimizer(
            module.to(self.device).parameters(), learning_rate, clip, kind, self.backend
        )
        return self.optimizers[name]

    def add_target(self, online: Module, options: TargetOptions, name: str = "") -> Target[Module]:
        """A slow copy of `online`. A policy with several gives each a `name`."""
        target = Target(online, options)
        self.add_module(f"target_{name}".rstrip("_"), target.network)
        self.add_state(f"copied_at.{name}".rstrip("."), target, "copied_at")
        return target

    def add_state(self, name: str, owner: Any, attribute: str, per_copy: bool = False) -> None:
        """Save an attribute that holds numbers, tensors or None, or a list of those.

        With `per_copy`, it carries something over from one rollout of the training copies to their next.
        """
        _require_new(name, [*self._attributes, "modules", "optimizers", "rng"])
        self._attributes[name] = owner, attribute
        if per_copy:
            self._at_first[name] = copy.deepcopy(getattr(owner, attribute))

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """For learning from a rollout that does not go on from the last, and that no other goes on from."""
        carried = {name: getattr(*self._attributes[name]) for name in self._at_first}
        for name, value in self._at_first.items():
            setattr(*self._attributes[name], copy.deepcopy(value))
        yield
        for name, value in carried.items():
            setattr(*self._attributes[name], value)

    def descend(self, optimizer: str, loss: Tensor) -> float:
        """Take a step at the annealed rate. Gives the gradient's norm before clipping."""
        return self.optimizers[optimizer].step(loss, lambda: self.annealing)

    def taped(
        self, method: Callable[..., Result], *arguments: Any, rng: np.random.Generator | None = None
    ) -> Result:
        """Call one of the policy's methods, from a tape where it can be. The result carries no gradient.

        `rng` is the generator that the method could draw from, if that is not the policy's own.
        """
        key = method.__name__, id(self.options)
        if key not in self._tapes:
            vouched = bool(vars(type(self)).get("tapeable"))
            is_ours = type(self).__module__.startswith("ding_marl.") and not any(
                callable(value) and hasattr(type(self), name) for name, value in vars(self).items()
            )
            if is_ours or vouched:
                method = self.backend.taped(method, self.modules, rng or self.rng, vouched)
            self._tapes[key] = method, self.options  # which are held, so that their id stays theirs
        return self._tapes[key][0](*arguments)

    def fresh(self, make: Callable[[], Any], draws: bool = False) -> Tensor:
        """A tensor of the number or array that `make` gives, which a tape asks for anew each time."""
        return fresh(make, self.device, changes_state=draws)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tapes": {}}

    @property
    def annealing(self) -> float:
        return self.options.learn.annealing(self.env_step)

    @property
    def recurrent(self) -> bool:
        return any(each.hidden_size for each in self.modules.modules() if isinstance(each, TeamNetwork))

    def actor(self) -> Actor:
        """A copy of the team as it is now, ready to play."""
        acting = copy.deepcopy(self.acting).cpu()
        Backend.make_plain(acting)  # as a loaded actor is, and as export needs
        actor = Actor(acting, self.exploration, self.env_options, self.env_step, self.plays_sampled)
        actor.model = None if self.env_options.others in ("random", "pool") else self.networks.given
        actor.options, actor.has_own_model = self.options, self.networks.given is not None
        return actor

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.modules.parameters() if parameter.requires_grad)

    def state_dict(self) -> dict[str, Any]:
        state = {
            "modules": self.modules.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "rng": self.rng.bit_generator.state,
        }
        for name, (owner, attribute) in self._attributes.items():
            state = merge(state, nest(name, getattr(owner, attribute)))
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.modules, state["modules"])
        require_same_keys(self.optimizers, state["optimizers"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        self.rng.bit_generator.state = state["rng"]
        own = Policy.state_dict(self).keys()  # a subclass that saves more checks its own keys
        require_same_keys(own, state.keys() - (self.state_dict().keys() - own))
        for name, (owner, attribute) in self._attributes.items():
            saved = functools.reduce(operator.getitem, name.split("."), state)
            setattr(owner, attribute, tree.map_arrays(self._as_saved_from, saved))

    def _as_saved_from(self, value: Any) -> Any:
        return torch.tensor(value, device=self.device) if isinstance(value, np.ndarray) else value

    def _check_all_is_saved(self) -> None:
        saved, who = set(self.modules.parameters()), type(self).__name__
        for name, optimizer in self.optimizers.items():
            if not saved.issuperset(optimizer.parameters):
                raise ConfigError(
                    f"The optimiser '{name}' of {who} holds weights that no checkpoint would. In build(), "
                    "pass their module to self.add_module(name, module)."
                )
        if type(self).state_dict is not Policy.state_dict:  # it saves more by itself
            return
        for name, value in vars(self).items():
            if name != "model" and any(_is_lost(each, saved) for each in tree.arrays(value)):
                notice(
                    f"No checkpoint holds the attribute '{name}' of {who}, so a resume starts it afresh. "
                    "In build(), declare it with self.add_module or self.add_optimizer."
                )

    @classmethod
    def why_unsupported(cls, group: Group) -> str | None:
        """Anything beyond their kind that keeps this algorithm from a group's actions, and its remedy."""
        return None

    @classmethod
    def misfit(cls, spec: EnvSpec) -> Group | None:
        """The first group whose actions this algorithm cannot handle, or None."""
        misfits = (g for g in spec.groups if g.action.kind not in cls.action_kinds or cls.why_unsupported(g))
        return next(misfits, None)

    @classmethod
    def check_fits(cls, spec: EnvSpec, name: str) -> None:
        if (group := cls.misfit(spec)) is None:
            return
        kinds = {other: POLICY_REGISTRY.get(other) for other in POLICY_REGISTRY.names()}
        able = [
            other for other, kind in kinds.items() if kind.misfit(spec) is None and not kind.needs_teacher
        ]
        bins = ", or set env.action_bins=5 to discretise it" if group.action.continuous else ""
        why = cls.why_unsupported(group) or f"is {group.action.kind}. Use one of {', '.join(able)}{bins}"
        raise ConfigError(
            f"'{name}' cannot handle agent {group.agents[0]!r}: its action space "
            f"{summarize(group.action.description)} {why}."
        )


def _reads_sets(spec: EnvSpec, options: PolicyOptions, model: UserModel | None) -> bool:
    sections = [each for each in (options.model, options.critic_model) if each is not None]
    is_ours, use = model is None and all(map(is_built_in, sections)), options.entities.use
    if use and not is_ours:
        raise ConfigError(
            "policy.entities.use needs the built-in models; yours is given flat vectors. Remove one."
        )
    if use is None and not (use := is_ours and spec.description.get("entities_asked", False)):
        options.entities.refuse_unused("policy.entities.use is not set", "width", "blocks", "heads", "hops")
    return bool(use)


def _require_new(name: str, taken: Any) -> None:
    if name in taken:
        raise ConfigError(f"The policy already saves something as '{name}'. Choose another name.")


def _is_lost(value: Any, saved: set[nn.Parameter]) -> bool:
    weights = value.parameters() if isinstance(value, nn.Module) else [value]
    return isinstance(value, torch.optim.Optimizer) or any(
        isinstance(each, nn.Parameter) and each.requires_grad and each not in saved for each in weights
    )


def load_weights(module: nn.Module, state: dict[str, Any]) -> None:
    try:
        module.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    except RuntimeError as error:
        detail = " ".join(str(error).split()[5:])[:300]
        raise ConfigError(
            f"The saved weights do not fit this model: {detail}\nUse the model and options that the run "
            "was trained with."
        ) from None


def cost_key(name: str) -> str:
    """What a limited cost's critics are saved and logged as. A module's name cannot have a dot."""
    return f"cost_{name.replace('.', '/')}"
