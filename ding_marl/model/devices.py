"""Choosing a device, its random generator, and moving weights from it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.errors import ConfigError


def choose_device(cuda: bool, name: str | None) -> torch.device:
    """From `policy.cuda` and `policy.device`."""
    if name is None:
        return torch.device("cuda" if cuda and torch.cuda.is_available() else "cpu")
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    known = ["cpu", *["cuda"] * bool(count), *(f"cuda:{index}" for index in range(count))]
    if name not in known:
        raise ConfigError(
            f"policy.device is '{name}', but PyTorch has only {', '.join(known)} here. Name one of those, or "
            "leave it unset and set policy.cuda=true to use a GPU only where there is one."
        )
    return torch.device(name)


@contextlib.contextmanager
def seeded_device(device: torch.device, seed: int) -> Iterator[None]:
    """Make a GPU the current one, and seed its generator. Both are as before afterwards."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(restore_generator, device, generator_state(device))
            torch.cuda.manual_seed(seed)
        yield


def generator_state(device: torch.device) -> list[Tensor]:
    """Empty for the CPU, whose generator is saved with Python's and NumPy's."""
    return [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []


def restore_generator(device: torch.device, saved: Sequence[Any]) -> None:
    if saved and device.type == "cuda":  # a run may resume on another kind of device
        torch.cuda.set_rng_state(torch.as_tensor(saved[0]).clone(), device)


def state_on_cpu(module: nn.Module) -> dict[str, Tensor]:
    """Its `state_dict`, in one transfer for each dtype, since each transfer waits for the GPU."""
    state = module.state_dict()
    moved: dict[str, Tensor] = {}
    for dtype in {tensor.dtype for tensor in state.values()}:
        alike = {name: tensor for name, tensor in state.items() if tensor.dtype == dtype}
        flat = torch.cat([tensor.flatten() for tensor in alike.values()]).cpu()
        parts = flat.split([tensor.numel() for tensor in alike.values()])
        moved |= {name: part.view(alike[name].shape) for name, part in zip(alike, parts)}
    return moved
