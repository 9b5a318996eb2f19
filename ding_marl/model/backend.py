"""Where and how networks run: the device, the fused CPU paths, and threads. Nothing else knows of those.

Importing the kernels loads numba, so each method imports what it needs.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.envs import EnvSpec
from ding_marl.errors import notice
from ding_marl.machine import cpu_allowance
from ding_marl.model.layers import MLP
from ding_marl.model.maqac import Squashed
from ding_marl.model.mixers import QMixer
from ding_marl.model.team import AgentNetworks

_MOST_PIXELS_FOR_ONE_THREAD = 3000


class Backend:
    def __init__(self, cuda: bool, fused: bool) -> None:
        if cuda and not torch.cuda.is_available():
            notice("policy.cuda is set, but PyTorch sees no GPU; using the CPU.")
        self.device = torch.device("cuda" if cuda and torch.cuda.is_available() else "cpu")
        self.fused = fused and self.device.type == "cpu"

    def accelerate(self, root: nn.Module) -> None:
        """Give the modules in `root` their fused paths, where they have one."""
        if self.fused:
            from ding_marl.model.kernels import fuse

            fuse(root)

    @staticmethod
    def make_plain(root: nn.Module) -> None:
        for module in root.modules():
            if isinstance(module, MLP | QMixer | AgentNetworks):
                for each in (module, *getattr(module, "singles", ())):
                    each.fused = None

    @staticmethod
    def stepper(network: nn.Module, normalizers: Sequence[Any], copies: int) -> Callable[..., Any] | None:
        """A faster acting step with the weights as they are now, or None if there is none for these."""
        team = _fused_team(network)
        if team is None or any(len(normalizer.parts) > 1 for normalizer in normalizers):
            return None
        from ding_marl.model.kernels.stepper import Stepper

        step = Stepper(team, normalizers, copies)
        if not isinstance(network, Squashed):
            return step
        return lambda *inputs: [y.numpy() for y in network.squash(list(map(torch.from_numpy, step(*inputs))))]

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
            if self.fused:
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
        plain: Callable[[], tuple[Tensor, list[float]]],
        outputs: Sequence[Tensor],
        samples: Any,
        groups: Sequence[Any],
        clip: float,
        entropy_weight: float,
    ) -> tuple[Tensor, list[float]]:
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


def _fused_team(network: nn.Module) -> Any:
    inner = network.actors if isinstance(network, Squashed) else network
    return inner.fused if isinstance(inner, AgentNetworks) else None
