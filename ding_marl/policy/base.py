"""What the middleware needs of an algorithm."""

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import Batch, tree
from ding_marl.data.transition_store import Transitions
from ding_marl.envs import EnvSpec
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import summarize
from ding_marl.errors import ConfigError, notice
from ding_marl.exploration import Exploration
from ding_marl.model.build import UserModel, build_networks
from ding_marl.model.inputs import GlobalState
from ding_marl.model.layers import MLP
from ding_marl.model.shapes import InputShape, Needs, OutputShape
from ding_marl.model.team import SeatedNetworks
from ding_marl.model.typed_shapes import check_typed_shapes
from ding_marl.policy.acting import ActingNetwork
from ding_marl.policy.actor import Actor
from ding_marl.policy.optimizer import Optimizer
from ding_marl.policy.options import PolicyOptions
from ding_marl.policy.rewards import Rewards
from ding_marl.registry import POLICY_REGISTRY


class Update(NamedTuple):
    metrics: dict[str, float]
    gradient_steps: int = 1  # minibatches, each for the whole team
    errors: Tensor | None = None  # [B] each sequence's mean absolute TD error, for prioritized replay


class Policy(ABC):
    """An algorithm's networks and its update. `serial_pipeline` returns the trained one."""

    Options: ClassVar[type[PolicyOptions]]
    action_kinds: ClassVar[tuple[str, ...]]  # of "discrete", "multi_discrete" and "continuous"
    own_rewards: ClassVar[bool] = False  # each agent learns from its own reward, not the team's
    off_policy: ClassVar[bool] = False
    default_n_sample: ClassVar[int]

    model: nn.Module
    acting: ActingNetwork
    exploration: Exploration
    rewards: Rewards
    replayed: Transitions | None = None  # what an off-policy update takes, if not episodes
    run_dir: Path

    def __init__(
        self,
        spec: EnvSpec,
        options: Any,
        env_options: EnvOptions,
        model: UserModel | None,
        seed: np.random.SeedSequence,
    ) -> None:
        self.check_fits(spec, options.type)
        check_typed_shapes(options.model, spec)
        if options.cuda and not torch.cuda.is_available():
            notice("policy.cuda is set, but PyTorch sees no GPU; using the CPU.")
        self.spec, self.options, self.env_options = spec, options, env_options
        self.device = torch.device("cuda" if options.cuda and torch.cuda.is_available() else "cpu")
        self.fused = options.fused and self.device.type == "cpu"
        self.rng = np.random.default_rng(seed)
        self.env_step = 0
        self.state = GlobalState(spec, options.obs_norm, env_options.time_limit_is_terminal)
        self.modules = nn.ModuleDict(self.build(model)).to(self.device).eval()  # all that is saved
        _unfuse(self.modules)  # a given model may have been in another run
        for module in self.modules.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN gives no gradients in evaluation mode
                module.train().dropout = 0.0
        self.optimizers: dict[str, Optimizer] = {}

    @abstractmethod
    def build(self, model: UserModel | None) -> dict[str, nn.Module]:
        """Set `model`, `acting`, `exploration` and `rewards`, and return every module with state, by name."""

    @abstractmethod
    def prepare_to_learn(self) -> None:
        """Fill `optimizers`. Not called when a policy is loaded only to act."""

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
        self.state.update(observed, rollout.steps.valid)

    @abstractmethod
    def updates_per_iteration(self, steps: int) -> int:
        """Gradient steps after collecting `steps`."""

    def actor(self) -> Actor:
        """A copy of the team as it is now, ready to play."""
        acting = copy.deepcopy(self.acting).cpu()
        _unfuse(acting)  # as a loaded actor is, and as export needs
        return Actor(acting, self.exploration, self.env_options, self.env_step)

    def fuse(self, *modules: nn.Module) -> None:
        if self.fused:
            from ding_marl.model.kernels import fuse

            for module in modules:
                fuse(module)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.modules.parameters() if parameter.requires_grad)

    def state_dict(self) -> dict[str, Any]:
        return {
            "modules": self.modules.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "rng": self.rng.bit_generator.state,
            "env_step": self.env_step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.modules, state["modules"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        self.rng.bit_generator.state = state["rng"]
        self.env_step = state["env_step"]

    @classmethod
    def misfit(cls, spec: EnvSpec) -> Any:
        """The first group whose actions this algorithm cannot handle, or None."""
        return next((group for group in spec.groups if group.action.kind not in cls.action_kinds), None)

    @classmethod
    def check_fits(cls, spec: EnvSpec, name: str) -> None:
        if (group := cls.misfit(spec)) is not None:
            able = [
                other for other in POLICY_REGISTRY.names() if POLICY_REGISTRY.get(other).misfit(spec) is None
            ]
            bins = ", or set env.action_bins=5 to discretise it" if group.action.continuous else ""
            raise ConfigError(
                f"'{name}' cannot handle agent {group.agents[0]!r}: its action space "
                f"{summarize(group.action.description)} is {group.action.kind}. Use one of "
                f"{', '.join(able)}{bins}."
            )

    def build_networks(
        self, model: UserModel | None, extra_inputs: bool = False, section: Any = None, **critic: Any
    ) -> Any:
        """With `extra_inputs`, each agent's vector is widened by its last action.

        `section` stands in for the config's `policy.model`.
        """
        groups = [group for group in self.spec.groups for _ in group.agents]
        places = range(self.spec.agent_num)
        needs = Needs(
            inputs=[
                InputShape.of(g.observation.parts).widened(extra_inputs * g.action.choices) for g in groups
            ],
            outputs=[OutputShape(g.action.branches, g.action.continuous) for g in groups],
            sharing=[list(places[g.span]) for g in self.spec.groups]
            if self.options.share_params
            else [[p] for p in places],
            **critic,
        )
        return build_networks(self.spec, needs, section or self.options.model, model)


def _unfuse(root: nn.Module) -> None:
    for module in root.modules():
        if isinstance(module, MLP | SeatedNetworks):
            module.fused = None


def load_weights(module: nn.Module, state: dict[str, Any]) -> None:
    try:
        module.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    except RuntimeError as error:
        detail = " ".join(str(error).split()[5:])[:300]
        raise ConfigError(
            f"The saved weights do not fit this model: {detail}\nUse the model and options that the run "
            "was trained with."
        ) from None
