"""The quickest call that repeats a tensor operation exactly, into the tensors that it first wrote."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.data import tree
from ding_marl.model.kernels.collecting import best_into

Step = Callable[[], object]
# NumPy starts these in a quarter of PyTorch's time, and IEEE 754 leaves neither any choice in the result.
_EXACT = {
    **dict(add=np.add, sub=np.subtract, mul=np.multiply, div=np.divide, neg=np.negative, abs=np.absolute),
    **dict(gt=np.greater, ge=np.greater_equal, lt=np.less, le=np.less_equal, eq=np.equal),
    **dict(bitwise_and=np.bitwise_and, bitwise_or=np.bitwise_or, bitwise_not=np.invert),
}
_MOST_FOR_ANY_LAYOUT = 1024  # elements; NumPy is slow to go through many short rows


def step_for(op: Any, args: Any, kwargs: Any, outputs: list[Tensor]) -> Step:
    """For an operation that has just filled the new tensors `outputs`. Each candidate is tried first."""
    expected = [each.clone() for each in outputs]
    for step in list(_candidates(op, args, kwargs, outputs)):
        try:
            with contextlib.suppress(TypeError, ValueError, RuntimeError), np.errstate(all="ignore"):
                for output in outputs:
                    output.copy_(~output if output.dtype == torch.bool else output + 1)
                step()
                if all(map(torch.equal, outputs, expected)):
                    return step
        finally:
            for output, value in zip(outputs, expected):
                output.copy_(value)

    def copying() -> None:
        for output, value in zip(outputs, tree.arrays(op(*args, **kwargs))):
            output.copy_(value)

    return copying


def step_in_place(op: Any, args: Any, kwargs: Any) -> Step:
    name = op.overloadpacket.__name__
    if name == "copy_":
        return _copy(*args[:2])
    if name[:-1] in _EXACT and not kwargs and (step := _in_numpy(_EXACT[name[:-1]], args, args[0])):
        return step
    if name in ("add_", "addcmul_", "clamp_", "fill_", "mul_", "relu_", "zero_"):
        return functools.partial(getattr(args[0], name), *args[1:], **kwargs)
    return functools.partial(op, *args, **kwargs)


def _candidates(op: Any, args: Any, kwargs: Any, outputs: list[Tensor]) -> Iterator[Step]:
    name, output = op.overloadpacket.__name__, outputs[0]
    if name in ("clone", "_to_copy"):
        yield _copy(output, args[0])
    if name in ("slice_backward", "select_backward"):
        place = args[3] if name == "select_backward" else slice(*args[3:])
        zero, fill = (
            output.numpy().fill,
            _copy(output[(slice(None),) * (args[2] % output.ndim) + (place,)], args[0]),
        )
        yield lambda: (zero(0), fill())
    if name == "pow" and not isinstance(args[1], Tensor) and args[1] in (1, 2):
        name, args = "mul", (args[0], args[0] if args[1] == 2 else 1)
    if name == "rsub":
        name, args = "sub", args[::-1]
    if name in _EXACT and not kwargs and (step := _in_numpy(_EXACT[name], args, output)):
        yield step
    if name in ("any", "all") and len(args) == 1:
        yield functools.partial(_any_or_all, name == "any", args[0].numpy(), output.numpy())
    if name == "argmax" and args[1:2] == (-1,) and args[0].dtype == torch.float32 and args[0].is_contiguous():
        yield best_into(args[0].numpy(), output.numpy())
    if name == "sum" and len(args) == 1:
        args = args[0], list(range(args[0].ndim))
    if hasattr(torch, name):
        yield functools.partial(
            getattr(torch, name), *args, **kwargs, out=tuple(outputs) if outputs[1:] else output
        )
    for variant in (getattr(op.overloadpacket, each) for each in op.overloadpacket.overloads()):
        if len(names := [each.name for each in variant._schema.arguments if each.is_out]) == len(outputs):
            yield functools.partial(variant, *args, **kwargs, **dict(zip(names, outputs)))


def _in_numpy(function: np.ufunc, args: Any, output: Tensor) -> Step | None:
    tensors = [each for each in args if isinstance(each, Tensor)]
    kind = tensors[0].numpy().dtype
    if len(args) != function.nin or any(each.dtype != tensors[0].dtype for each in tensors):
        return None
    if len(tensors) < len(args) and not all(
        np.can_cast(type(x), kind, "same_kind") for x in args if not isinstance(x, Tensor)
    ):
        return None
    if output.dtype not in (tensors[0].dtype, torch.bool) or not _suits_numpy(output, *tensors):
        return None
    arrays = [each.numpy() if isinstance(each, Tensor) else np.array(each, kind) for each in args]
    return functools.partial(function, *arrays, output.numpy())


def _suits_numpy(output: Tensor, *given: Tensor) -> bool:
    flat = all(x.numel() == 1 or (x.shape == output.shape and x.is_contiguous()) for x in (output, *given))
    return flat or output.numel() <= _MOST_FOR_ANY_LAYOUT or output.shape[-1] >= 64


def _copy(target: Tensor, source: Tensor) -> Step:
    if target.dtype == source.dtype and _suits_numpy(target, source):
        return functools.partial(target.numpy().__setitem__, ..., source.numpy())
    return functools.partial(target.copy_, source)


def _any_or_all(is_any: bool, flags: np.ndarray, output: np.ndarray) -> None:
    output[...] = np.count_nonzero(flags) >= (1 if is_any else flags.size)
