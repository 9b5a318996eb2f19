"""When a kernel gives way to its plain twin."""

from collections.abc import Sequence

import torch
from torch import Tensor


def is_covered(x: Tensor) -> bool:
    plain = type(x) is Tensor and not torch.compiler.is_compiling() and not torch.jit.is_tracing()
    return plain and x.is_cpu and x.dtype == torch.float32 and x.numel() > 0


def twin_gradients(
    output: Tensor, sources: Sequence[Tensor], wanted: Sequence[bool], d_output: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradients of the twin's `output`, which can be differentiated again."""
    needed = [source for source, is_wanted in zip(sources, wanted) if is_wanted]
    found = iter(torch.autograd.grad(output.reshape(d_output.shape), needed, d_output, create_graph=True))
    return tuple(next(found) if is_wanted else None for is_wanted in wanted)
