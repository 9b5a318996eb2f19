"""Where and how networks run: the device, the fused CPU paths, and threads. Nothing else knows of those.

Importing the kernels loads numba, so each method imports what it needs.
"""

import contextlib
import contextvars
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.envs import EnvSpec
from ding_marl.errors import notice
from ding_marl.machine import cpu_allowance
from ding_marl.model.devices import choose_device
from ding_marl.model.layers import MLP, Embedding
from ding_marl.model.maqac import JointCritics, Squashed
from ding_marl.model.members import Linears
from ding_marl.model.mixers import QMixer
from ding_marl.model.sets import SetAttention
from ding_marl.model.taped import Result, Taped
from ding_marl.model.team import AgentNetworks
from ding_marl.model.torch_private import may_have_hooks
from ding_marl.rl.normalizers import Standardizer, ValueNormalizer

Function = TypeVar("Function", bound=Callable[..., Any])
_WITH_FUSED_PATHS = (
    MLP,
    Embedding,
    QMixer,
    SetAttention,
    AgentNetworks,
    JointCritics,
    Linears,
    Standardizer,
    ValueNormalizer,
)
_MOST_PIXELS_FOR_ONE_THREAD = 3000
# A core does about this many in the time that a GPU's step spends on its transfers and launches.
_MOST_MULTIPLICATIONS_FOR_A_CPU_STEP = 10**7


class Backend:
    def __init__(self, cuda: bool, fused: bool, device: str | None = None) -> None:
        self.device = choose_device(cuda, device)
        if cuda and device is None and self.device.type == "cpu":
            notice("policy.cuda is set, but PyTorch sees no GPU; using the CPU.")
        self.fused = fused and self.device.type == "cpu"
        self._fused_on_cpu = fused

    def accelerate(self, root: nn.Module) -> None:
        """Give the modules in `root` their fused paths, where they have one."""
        if self.fused:
            from ding_marl.model.kernels import fuse

            fuse(root)

    def faster(self, function: Function) -> Function:
        """The fused twin of a function of `ding_marl.rl`, or else the function itself."""
        if not self.fused:
            return function
        from ding_marl.model.kernels import TWINS

        return TWINS.get(function, function)

    def acts_on_cpu(self, network: nn.Module, spec: EnvSpec, copies: int) -> bool:
        """Whether a copy on the CPU would act sooner than `network` does on its GPU.

        A module of the user's stays, since it may hold tensors that would not move with it.
        """
        if self.device.type == "cpu" or any(
            isinstance(each, nn.Conv2d) or not _is_ours(each) for each in network.modules()
        ):
            return False
        inner = network.actors if isinstance(network, Squashed) else network
        uses: Any = [(inner, spec.agent_num)]
        if isinstance(inner, AgentNetworks):
            uses = zip(inner.networks, (served.size for served in inner.slices))
        work = sum(agents * weight.numel() for each, agents in uses for weight in each.parameters())
        return copies * work <= _MOST_MULTIPLICATIONS_FOR_A_CPU_STEP

    def cpu_copy(self, root: nn.Module) -> Any:
        made = copy.deepcopy(root).cpu()
        Backend(False, self._fused_on_cpu).accelerate(made)
        return made

    def twice_differentiable(self) -> contextlib.AbstractContextManager[Any]:
        """For a forward pass whose gradient will be differentiated, which cuDNN's RNNs do not allow."""
        return (
            torch.backends.cudnn.flags(enabled=False)
            if self.device.type == "cuda"
            else contextlib.nullcontext()
        )

    @staticmethod
    def make_plain(root: nn.Module) -> None:
        for module in root.modules():
            if isinstance(module, _WITH_FUSED_PATHS):
                for each in (module, *getattr(module, "singles", ())):
                    each.fused = None
            if isinstance(module, Standardizer):
                module.fused_forward = None

    @staticmethod
    def stepper(network: nn.Module, normalizers: Sequence[Any], memory: np.ndarray) -> Any:
        """A faster acting step that advances `memory`, or None if there is none for this network."""
        team = _fused_team(network)
        if team is None or any(len(normalizer.parts) > 1 for normalizer in normalizers):
            return None
        from ding_marl.model.kernels.stepper import Stepper

        return Stepper(team, normalizers, memory, network.squash if isinstance(network, Squashed) else None)

    @staticmethod
    def collecting() -> Any:
        """The kernels for the rest of a step, where networks are fused."""
        from ding_marl.model.kernels.collecting import Kernels

        return Kernels()

    def adam(self, parameters: Sequence[Tensor], mean: Tensor, square: Tensor, steps: Tensor) -> Any:
        """A faster step for an optimiser with this state, or None."""
        if not self.fused:
            return None
        from ding_marl.model.kernels.descent import FusedAdam

        return FusedAdam(parameters, mean, square, steps)

    def taped(
        self,
        function: Callable[..., Result],
        modules: nn.Module,
        rng: np.random.Generator,
        vouched: bool = False,
    ) -> Callable[..., Result]:
        """`function`, played from a tape if `modules` are all ours, or are `vouched` for."""
        if self.fused and (
            vouched or all(_is_ours(each) and not may_have_hooks(each) for each in modules.modules())
        ):
            return Taped(function, modules, rng, tells=vouched)
        return function

    @contextlib.contextmanager
    def threads(self, count: int | None, actor: nn.Module, spec: EnvSpec) -> Iterator[int]:
        """Give the threads to the kernels or to PyTorch, whichever has the work, since two pools would fight.

        PyTorch's threads spin while idle. On small networks they gain little, and lose much if another
        program wants the cores, so by default it gets more than one only for large images.
        """
        codecs = [group.observation for group in spec.groups] + ([spec.state] if spec.state else [])
        large = (
            sum(math.prod(part.shape) for codec in codecs for part in codec.parts[1:])
            > _MOST_PIXELS_FOR_ONE_THREAD
        )
        covered = _fused_team(actor) is not None and not large
        count = count or min(cpu_allowance(), 8 if large else 4 if covered else 1)
        with contextlib.ExitStack() as stack:
            if self._fused_on_cpu:
                from ding_marl.model.kernels.threads import kernel_threads

                stack.enter_context(kernel_threads(count if covered else 1))
            stack.enter_context(torch_threads(1 if covered else count))
            yield count

    @staticmethod
    def run_independent(
        first: tuple[nn.Module, Callable[[], None]],
        second: tuple[nn.Module, Callable[[], None]],
        in_turn: bool,
    ) -> None:
        """Run two jobs, each of which trains its network alone: at once, if that cannot change the result."""
        (one, other), jobs = (first[0], second[0]), (first[1], second[1])
        apart = not in_turn and set(one.parameters()).isdisjoint(other.parameters())
        if apart and _fused_team(one) and _fused_team(other):
            from ding_marl.model.kernels.threads import run_parts

            context = contextvars.copy_context()
            run_parts(lambda part: context.copy().run(jobs[part]), len(jobs))
        else:
            for job in jobs:
                job()

    def ppo_loss(
        self,
        plain: Callable[[], tuple[Tensor, Any]],
        outputs: Sequence[Tensor],
        samples: Any,
        groups: Sequence[Any],
        clip: float,
        entropy_weight: Tensor,
    ) -> tuple[Tensor, Any]:
        """What `plain` gives: the clipped loss of `outputs` on `samples`, and its metrics."""
        if not self.fused or len(groups) > 1 or groups[0].action.kind != "discrete":
            return plain()
        from ding_marl.model.kernels.ppo_loss import categorical_ppo_loss

        others = (samples.action[0], samples.log_prob, samples.advantage, samples.counted)
        return categorical_ppo_loss(
            outputs[0], samples.mask[0], others, clip, entropy_weight, lambda: plain()[0]
        )


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _is_ours(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("ding_marl.", "torch.nn."))


def _fused_team(network: nn.Module) -> Any:
    inner = network.actors if isinstance(network, Squashed) else network
    return inner.fused if isinstance(inner, AgentNetworks) else None
