"""What follows the encoders of K critics of the joint action. Its rows are [R, K, W], as a stack's are."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.product import product, transpose
from ding_marl.model.kernels.stack import Stack
from ding_marl.model.kernels.stack_kernels import AFTER_RELU
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.maqac import JointCritics
from ding_marl.model.tape import as_array, as_tensor, each_time, is_any_descended
from ding_marl.model.torch_private import may_have_hooks


class FusedCritics:
    def __init__(self, critics: JointCritics, heads: Stack) -> None:
        self._critics, self._heads = critics, heads
        heads.layers[0, AFTER_RELU] = [type(each) for each in critics.activation][-1:] == [nn.ReLU]

    def __call__(self, features: Tensor, action: Tensor) -> Tensor | None:
        critics, weight = self._critics, self._critics.action_weight
        fits = features.shape == (len(weight), len(action), weight.shape[2])
        if not (fits and action.shape[1:] == weight.shape[1:2]):
            return None
        if not (is_covered(features) and is_covered(action) and self._heads.covers(features)):
            return None
        activation = critics.activation
        is_relu = [type(each) for each in activation] == [nn.ReLU] and not may_have_hooks(activation[0])
        summed = _AddAction.apply(features.transpose(0, 1), action, weight, is_relu)

        def twin(rows: Tensor) -> Tensor:
            return torch.stack([head.plain(own) for head, own in zip(critics.heads, rows.unbind(1))], 1)

        return self._heads(summed if is_relu else activation(summed), twin)[0][..., 0].T


class _AddAction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, action: Tensor, weight: Tensor, relu: bool) -> Tensor:
        arrays, summed = list(map(as_array, (features, action, weight))), np.empty(features.shape, np.float32)
        each_time(functools.partial(_forward, *arrays, relu, summed), changes_state=False)
        ctx.kept, ctx.relu, ctx.weight = (*arrays[1:], summed), relu, weight
        ctx.save_for_backward(features, action, weight)
        return as_tensor(summed)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> Any:
        wanted = ctx.needs_input_grad[:3]
        if torch.is_grad_enabled():
            features, action, weight = sources = ctx.saved_tensors
            twin = features + (action @ weight).transpose(0, 1)
            return *twin_gradients(twin.relu() if ctx.relu else twin, sources, wanted, delta), None
        action, weight, summed = ctx.kept
        wanted = True, wanted[1], wanted[2] and is_any_descended([ctx.weight])
        found = [np.empty_like(x if w else x[:0]) for x, w in zip((summed, action, weight), wanted)]
        job = functools.partial(_backward, action, weight, summed, ctx.relu, as_array(delta), *found)
        each_time(job, changes_state=False)
        return *(as_tensor(each) if is_wanted else None for each, is_wanted in zip(found, wanted)), None


@kernel
def _forward(
    features: np.ndarray, action: np.ndarray, weight: np.ndarray, relu: bool, summed: np.ndarray
) -> None:
    for k in range(len(weight)):
        product(summed[:, k], action, weight[k], features[:, k], relu, None, None)


@kernel
def _backward(
    action: np.ndarray,
    weight: np.ndarray,
    summed: np.ndarray,
    relu: bool,
    delta: np.ndarray,
    d_features: np.ndarray,
    d_action: np.ndarray,
    d_weight: np.ndarray,
) -> None:
    """`d_action` and `d_weight` are empty if they are not wanted."""
    given, result, gated = delta.ravel(), summed.ravel(), d_features.ravel()
    for j in range(len(gated)):
        gated[j] = np.float32(0) if relu and result[j] <= 0 else given[j]
    turned = np.empty((weight.shape[2], weight.shape[1]), np.float32)
    for k in range(len(weight)):
        if len(d_weight):
            product(d_weight[k], action.T, d_features[:, k], None, False, None, None)
        if len(d_action):
            transpose(turned, weight[k])
            product(d_action, d_features[:, k], turned, d_action[: len(action) * (k > 0)], False, None, None)
