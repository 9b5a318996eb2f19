"""HATRPO: agents take trust-region steps one after another (Kuba et al., 2022).

M = A                                      the team's advantage
for each agent i, in a fresh random order:
    g = gradient of mean(r_i M),   H = Hessian of mean KL(pi_old || pi)
    s = x sqrt(2 delta / x.Hx)             where Hx = g, by conjugate gradient
    take the longest of s, c s, c^2 s, ... that gains enough and has mean KL <= delta
    M = M * r_i                            r_i now with its updated weights
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ding_marl.config import option
from ding_marl.envs import Group
from ding_marl.errors import RunError
from ding_marl.model import TeamNetwork
from ding_marl.model.auxiliary import take_losses
from ding_marl.model.layers import GaussianHead
from ding_marl.policy.on_policy.base import (
    ActorSamples,
    CriticChoice,
    OnPolicy,
    OnPolicyLearnOptions,
    OnPolicyOptions,
    log_ratios,
)
from ding_marl.policy.on_policy.happo import OneByOne
from ding_marl.policy.options import SequentialOptions
from ding_marl.policy.parts.chunks import count_minibatches, minibatches
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.losses import kl_divergence, masked_mean
from ding_marl.rl.trust_region import Product, natural_step


class HATRPOLearnOptions(OnPolicyLearnOptions):
    learning_rate: float = option(1e-3, "Of the critics. The actors' step is set by `kl_threshold`.", gt=0)
    epoch_per_collect: int = option(4, "The critics' passes over each rollout.", ge=1)
    kl_threshold: float = option(
        0.01, "The largest mean KL divergence of an agent's step. `anneal` lowers it too.", gt=0
    )
    cg_iters: int = option(10, "Iterations of conjugate gradient.", ge=1)
    cg_damping: float = option(0.1, "Added to the diagonal of the divergence's Hessian.", gt=0)
    cg_batch_size: int | None = option(
        None, "Steps, drawn from the rollout, that estimate the Hessian. Default: all.", ge=1
    )
    ls_step: int = option(10, "Step lengths that the line search tries before it gives up.", ge=1)
    backtrack_coeff: float = option(0.8, "Each length tried, over the one before.", gt=0, lt=1)
    accept_ratio: float = option(0.5, "The share of its predicted gain that a step must make.", ge=0, lt=1)
    value_clip: float | None = option(
        None, "How far from its old prediction a critic is rewarded for moving.", gt=0
    )

    def for_critics(self) -> tuple[float, float | None]:
        return self.learning_rate, self.value_clip


class HATRPOOptions(SequentialOptions, CriticChoice, OnPolicyOptions):
    simultaneous = "mappo"

    learn: HATRPOLearnOptions = option({}, "")


@POLICY_REGISTRY.register("hatrpo")
class HATRPO(OnPolicy):
    """Heterogeneous-agent TRPO: an actor for each agent, each moved in turn within a KL limit."""

    Options = HATRPOOptions
    options: HATRPOOptions

    def add_actor_optimizers(self, actor: TeamNetwork) -> None:
        """None is needed: `take_step` moves the weights."""
        self.agents = OneByOne(self.spec, actor, "HATRPO")

    def actor_loss(self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]) -> Tensor:
        log_ratio, entropy = log_ratios(outputs, samples, groups)
        gain = (
            log_ratio.exp() * samples.advantage + self.annealing * self.options.learn.entropy_weight * entropy
        )
        return -masked_mean(gain, samples.counted)

    def update_actors(self, samples: ActorSamples) -> None:
        for agent, own, groups in self.agents.turns(samples, self.rng):
            actor = self.agents.actors[agent]
            if _trainable(actor) and own.counted.any():
                self.take_step(actor, own, groups)

    def take_step(self, actor: TeamNetwork, samples: ActorSamples, groups: Sequence[Group]) -> None:
        """Move one agent within its trust region, or leave it exactly as it is."""
        learn, parameters = self.options.learn, _trainable(actor)
        limit = self.annealing * learn.kl_threshold

        def measure() -> tuple[Tensor, Tensor]:
            """The actor's output, and the objective."""
            outputs, _ = actor(samples.inputs, samples.hidden[0])
            return outputs[0], -self.actor_loss(outputs, samples, groups)

        old_output, old_objective = measure()
        if take_losses(parameters):
            raise RunError(
                "HATRPO's actors have no optimiser that could descend the losses that this model returns "
                "(WithLosses). Return its output alone, or use happo."
            )
        gradient = _gradient(old_objective, parameters)
        if not gradient.isfinite().all():
            raise RunError(
                "An actor's gradient is not finite, so its weights were left as they were. Lower "
                "policy.learn.learning_rate, or check a model of your own."
            )
        count = (
            count_minibatches(int(samples.counted.sum()), learn.cg_batch_size) if learn.cg_batch_size else 1
        )
        with self.backend.twice_differentiable():
            product = fisher_product(
                actor, next(minibatches(samples, count, 1, self.rng)), groups[0], learn.cg_damping
            )
        free = ~_pressed_on_a_bound(actor, parameters, gradient)
        step = natural_step(gradient * free, lambda vector: product(vector) * free, limit, learn.cg_iters)

        with torch.no_grad():
            start, predicted = _flat(parameters), gradient.dot(step)
            for tries in range(learn.ls_step):
                share = learn.backtrack_coeff**tries
                _assign(parameters, start + share * step)
                output, objective = measure()
                divergence = _mean_divergence(old_output, output, samples, groups[0]).item()
                gain = (objective - old_objective).item()
                if divergence <= limit and gain > learn.accept_ratio * share * predicted:
                    break
            else:
                _assign(parameters, start)
                share = divergence = gain = 0.0
        self.meter.add(
            kl=divergence,
            surrogate_gain=gain,
            step_fraction=share,
            accepted=float(share > 0),
            entropy=masked_mean(log_ratios([old_output.detach()], samples, groups)[1], samples.counted),
            actor_grad_norm=gradient.norm(),
        )


def fisher_product(actor: TeamNetwork, samples: ActorSamples, group: Group, damping: float) -> Product:
    """v to (H + damping) v, where H is the Hessian of the mean divergence from the actor as it is now.

    The divergence has no slope there, so H = J'DJ: J is the output's Jacobian in the weights, and D the
    Hessian in the output. That takes fewer passes through the network than two derivatives of the whole.
    """
    parameters = _trainable(actor)
    (output,), _ = actor(samples.inputs, samples.hidden[0])
    probe = output.detach().requires_grad_()
    (slope,) = torch.autograd.grad(
        _mean_divergence(output.detach(), probe, samples, group), probe, create_graph=True
    )
    pulled_back = _gradient(output, parameters, probe, create_graph=True)  # J'u, whose slope in u is J

    def product(vector: Tensor) -> Tensor:
        (moved,) = torch.autograd.grad(pulled_back, probe, vector, retain_graph=True)
        (curved,) = torch.autograd.grad(slope, probe, moved, retain_graph=True)
        return _gradient(output, parameters, curved, retain_graph=True) + damping * vector

    return product


def _pressed_on_a_bound(actor: TeamNetwork, parameters: list[Tensor], gradient: Tensor) -> Tensor:
    """Deviations that cannot follow `gradient`. Counting on their gain would get every step refused."""
    gaussians = {id(each.raw_sigma): each for each in actor.modules() if isinstance(each, GaussianHead)}
    slopes = gradient.split([parameter.numel() for parameter in parameters])
    return torch.cat(
        [
            gaussians[id(own)].blocks(slope)
            if id(own) in gaussians
            else torch.zeros_like(slope, dtype=torch.bool)
            for own, slope in zip(parameters, slopes)
        ]
    )


def _mean_divergence(old: Tensor, new: Tensor, samples: ActorSamples, group: Group) -> Tensor:
    return masked_mean(kl_divergence(old, new, samples.mask[0], group.action.branches), samples.counted)


def _trainable(actor: TeamNetwork) -> list[Tensor]:
    return [parameter for parameter in actor.parameters() if parameter.requires_grad]


def _gradient(of: Tensor, parameters: list[Tensor], weights: Tensor | None = None, **keep: Any) -> Tensor:
    return _flat(torch.autograd.grad(of, parameters, weights, materialize_grads=True, **keep))


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _assign(parameters: list[Tensor], values: Tensor) -> None:
    for parameter, own in zip(parameters, values.split([parameter.numel() for parameter in parameters])):
        parameter.copy_(own.view(parameter.shape))
