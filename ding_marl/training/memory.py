"""Refusing, before it trains, a run that would not fit in memory.

An update's need is measured, so that it holds for any algorithm and model: a copy of the policy goes
through a few blank steps, and the tensors that they keep alive are scaled to the real batch. Most runs are
so far from the limit that a rough bound spares them this.
"""

import contextlib
import copy
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from ding_marl.data import Batch, tree
from ding_marl.data.replay import Replay, plan_store
from ding_marl.data.transition_store import TransitionSpec
from ding_marl.errors import ConfigError, notice
from ding_marl.machine import MEMORY_VARIABLE, format_bytes, free_memory
from ding_marl.middleware.collector import quota_of
from ding_marl.middleware.rollouts import allocate_rollout
from ding_marl.model.backend import Backend
from ding_marl.model.devices import choose_device
from ding_marl.model.precision import in_float32
from ding_marl.policy import Policy
from ding_marl.policy.acting import to_device
from ding_marl.policy.parts.chunks import count_minibatches
from ding_marl.policy.parts.replay import TransitionOptions
from ding_marl.registry import BUFFER_REGISTRY
from ding_marl.training.process import seeded_globals
from ding_marl.training.schema import Config

_COPIES_OF_A_WEIGHT = 6  # itself, its gradient, and the optimiser's four
_SLACK = 8  # how many times over an update might hold each layer's inputs and outputs
_USABLE, _ADVISED = 0.9, 0.6  # shares of the free memory
_MOST_MINIBATCHES = 8  # in a measurement, which they slow down


class _Need(NamedTuple):
    what: str
    size: float
    shrunk: Callable[[float], dict[str, Any]]  # the settings that leave this share of it


@in_float32
def within_memory(
    build: Callable[[], Policy], config: Config, saved: Mapping[str, Any] | None = None
) -> Policy:
    """The policy that `build` makes, if it can be trained here. `saved` is the checkpoint of a resume."""
    on_gpu = choose_device(config.policy.cuda, config.policy.device).type != "cpu"
    with _counting_weights(1 if on_gpu else _COPIES_OF_A_WEIGHT, saved is not None):
        policy = build()
    if policy.device.type != "cpu":  # a GPU's shortage raises an error, where a computer's kills the process
        return policy
    free, length = free_memory(), policy.spec.time_limit
    if saved is not None and saved["context"]["episode"]:
        length = math.ceil(saved["context"]["env_step"] / saved["context"]["episode"])
    estimate = _off_policy_needs if policy.off_policy else _on_policy_needs
    needs = estimate(policy, length, free)
    if sum(need.size for need in needs) > _USABLE * free:
        # The advice is for a new run, which will not know how long the episodes were.
        afresh = needs if saved is None else estimate(policy, policy.spec.time_limit, free)
        raise _refusal(needs, afresh, free, saved is not None)
    return policy


@contextlib.contextmanager
def _counting_weights(copies: int, resuming: bool) -> Iterator[None]:
    """A layer registers its weights before it fills them, and until then they take no memory."""
    free, sizes = free_memory(), {}
    advice = _advice(None if resuming else "Lower the widths in policy.model, or share parameters")

    def count(_: nn.Module, name: str, weight: nn.Parameter | None) -> None:
        if weight is not None and not nn.parameter.is_lazy(weight):
            sizes[id(weight)] = (
                weight.numel() * weight.element_size() * (copies if weight.requires_grad else 1)
            )
            if len(sizes) % 64 == 0 or sizes[id(weight)] > 2**20:
                require_room()

    def require_room() -> None:
        if (needed := sum(sizes.values())) > free:
            raise ConfigError(
                f"The networks and their optimisers need at least {format_bytes(needed)}, but only "
                f"{format_bytes(free)} of memory is free. {advice}"
            )

    try:
        with register_module_parameter_registration_hook(count):
            yield
    except (RuntimeError, ConfigError) as error:  # the system would not even promise that much
        if "DefaultCPUAllocator" not in str(error):
            raise
        raise ConfigError(
            f"One layer alone needs more than the {format_bytes(free)} of memory that is free. {advice}"
        ) from None


def _on_policy_needs(policy: Policy, length: int | None, free: int) -> list[_Need]:
    quota, batch_size = quota_of(policy), getattr(policy.options.learn, "batch_size", None)
    steps = quota.steps or (quota.n_episode or 1) * (length or 1)
    rows = steps + quota.copies  # each copy's last observation
    stored, learning = rows * _stored_per_step(policy), 0.0
    if stored + rows * _most_per_step(policy) > _USABLE * free:
        parts = min(count_minibatches(steps, batch_size or steps), _MOST_MINIBATCHES)
        with _measuring(policy) as measure:
            # One step first, which gives an upper bound and shows how large a trial is safe.
            learning = rows * (each := measure(1, 1, 1))
            if stored + learning > _USABLE * free:
                parts = max(min(parts, int(free / (8 * each))), 1)
                # The difference leaves out all that does not grow with the batch.
                learning = rows * (measure(4, parts, 4) - measure(2, parts, 2)) / (2 * parts)

    def shrunk(share: float) -> dict[str, Any]:
        settings = _smaller_rollout(policy, rows * share)
        if batch_size:  # in proportion, or each minibatch would be a larger part of the rollout
            settings["policy.learn.batch_size"] = max(
                settings["policy.collect.n_sample"] * batch_size // steps, 1
            )
        return settings

    return [_Need(f"learning from {steps:,} steps at once", stored + learning, shrunk)]


def _off_policy_needs(policy: Policy, length: int | None, free: int) -> list[_Need]:
    options: Any = policy.options
    quota, section, unroll_len = quota_of(policy), options.other.replay_buffer, options.collect.unroll_len
    batch_size = items = options.learn.batch_size
    item: int | TransitionSpec = unroll_len
    span = unroll_len + getattr(section, "burn_in", 0) * policy.recurrent
    if isinstance(options, TransitionOptions):
        item = TransitionSpec(options.nstep, unroll_len if policy.recurrent else None)
        span = min(unroll_len if policy.recurrent else 1, length or unroll_len)
        items, span = max(batch_size / span, 1), span + options.nstep - 1
    span, guessed = min(span, length or span), length is None and isinstance(item, int)

    stored = _stored_per_step(policy)
    steps = quota.steps or (quota.n_episode or 1) * (length or 1)
    rows = steps + quota.copies
    needs = [
        _Need(f"a rollout of {steps:,} steps", rows * stored, lambda s: _smaller_rollout(policy, rows * s))
    ]
    if isinstance(kind := BUFFER_REGISTRY.get(section.type), type) and issubclass(kind, Replay):
        template = allocate_rollout(policy.acting, 1, 1, policy.env_options.info_keys)
        capacity, store = plan_store(section, template, item)
        needs.append(
            _Need(
                f"a replay of {capacity:,} steps ({store.nbytes:,} bytes)",
                store.nbytes,
                lambda share: {
                    "policy.other.replay_buffer.replay_buffer_size": max(int(capacity * share), 1)
                },
            )
        )
    learning = 0.0
    if sum(need.size for need in needs) + items * (span + 1) * _most_per_step(policy) > _USABLE * free:
        short = min(span, 4) if not isinstance(options, TransitionOptions) or policy.recurrent else span
        with _measuring(policy) as measure:
            learning = items * (measure(short, 2) - measure(short, 1)) * (span + 1) / (short + 1)
    return [
        *needs,
        _Need(
            f"a batch of {batch_size:,}"
            + (f" (less if episodes end before {span} steps)" if guessed else ""),
            learning,
            lambda share: {"policy.learn.batch_size": max(int(batch_size * share), 1)},
        ),
    ]


def _smaller_rollout(policy: Policy, rows: float) -> dict[str, Any]:
    quota = quota_of(policy)
    copies = max(min(quota.copies, int(rows / 2)), 1)
    return (
        {"policy.collect.n_sample": copies * max(int(rows / copies) - 1, 1)}
        | ({"policy.collect.n_episode": "null"} if quota.n_episode else {})
        | ({"env.collector_env_num": copies} if copies < quota.copies else {})
    )


def _stored_per_step(policy: Policy) -> int:
    """Observations as stored and twice as float32, and the actors' memory and outputs."""
    spec = policy.spec
    outputs = sum(
        group.size * (group.action.output_size + policy.acting.memory_size) for group in spec.groups
    )
    return 12 * sum(array.size for array in tree.arrays(spec.allocate(1))) + 4 * outputs


def _most_per_step(policy: Policy) -> int:
    """As if every layer ran for each agent, and every agent looked at every other's choices."""
    spec = policy.spec
    widths = sum(sum(weight.shape) for weight in policy.modules.parameters())
    choices = sum(group.size * group.action.output_size for group in spec.groups)
    return _SLACK * (4 * spec.agent_num * (widths + 8 * choices) + 2 * _stored_per_step(policy))


@contextlib.contextmanager
def _measuring(policy: Policy) -> Iterator[Callable[..., int]]:
    """Gives a function of (steps, sequences, minibatch size): the most bytes that such an update holds."""

    def measure(steps: int, sequences: int, batch_size: int | None = None) -> int:
        tally = _Tally()
        # The optimisers are most of a policy's size, and the copy need not learn.
        shared: dict[int, Any] = {id(each): _NoStep(tally) for each in policy.optimizers.values()}
        twin = copy.deepcopy(policy, shared | {id(policy.spec): policy.spec})
        Backend.make_plain(twin.modules)  # the kernels keep as much, where it cannot be seen
        twin.backend.fused = False
        if batch_size is not None:
            learn = twin.options.learn
            brief = {"batch_size": batch_size, "epoch_per_collect": 1}
            learn = learn.model_copy(update={key: n for key, n in brief.items() if hasattr(learn, key)})
            twin.options = twin.options.model_copy(update={"learn": learn})
        batch = _blank_batch(policy, steps, sequences)
        with torch.autograd.graph.saved_tensors_hooks(tally.keep, lambda kept: kept), tally:
            if policy.off_policy:  # a sample is a copy, where a rollout is counted as stored
                tree.map_arrays(tally.keep, batch)
            twin.update(batch)
        return tally.peak

    try:
        with seeded_globals(0):  # a model of the user's may draw numbers
            yield measure
    except Exception as error:  # a policy of the user's may not stand being copied, or blank steps
        notice(f"Could not tell whether an update fits in memory: {type(error).__name__}: {error}")


def _blank_batch(policy: Policy, steps: int, sequences: int) -> Batch:
    batch = allocate_rollout(policy.acting, steps, sequences, policy.env_options.info_keys)
    batch.steps.valid[:] = True
    batch.observed.clock[:] = np.arange(steps + 1)[:, None]
    batch.steps.team_reward[0] = batch.steps.reward[0] = 1  # or there might be nothing to learn
    if policy.off_policy:
        weight, burn_in = np.ones(sequences, np.float32), np.zeros(sequences, np.int64)
        batch = batch._replace(memory=batch.memory[:1], output=None, weight=weight, burn_in=burn_in)
    return to_device(batch, policy.device)


class _Tally(TorchFunctionMode):
    """Counts the bytes of the tensors made within it, for as long as they live."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = self.largest_gradient = 0
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for given in args:  # so that a view of something older is not taken for new
            if type(given) in (Tensor, nn.Parameter) and given.layout == torch.strided:
                self._seen.add(given.untyped_storage())
        result = function(*args, **(kwargs or {}))
        for made in result if isinstance(result, tuple | list) else [result]:
            if isinstance(made, Tensor):
                self.keep(made)
        return result

    def keep(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage not in self._seen:
            self._seen.add(storage)
            self.add(size := storage.nbytes())
            weakref.finalize(storage, self.add, -size)
            self.largest_gradient = max(self.largest_gradient, size * tensor.requires_grad)
        return tensor.detach() if tensor.requires_grad else tensor

    def add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


class _NoStep:
    """Stands in for an optimiser."""

    def __init__(self, tally: _Tally) -> None:
        self._tally = tally

    def step(self, *_: Any, **__: Any) -> float:
        tally = self._tally  # going backwards, a layer holds the gradients of its output and of its input
        tally.peak = max(tally.peak, tally.live + 2 * tally.largest_gradient)
        return 0.0


def _refusal(needs: list[_Need], afresh: list[_Need], free: int, resuming: bool) -> ConfigError:
    room = _ADVISED * free
    large = [need for need in afresh if need.size > room / 10] or afresh
    size = sum(need.size for need in large)
    share = min((room - sum(need.size for need in afresh) + size) / size, 1)
    settings = " ".join(f"{key}={value}" for need in large for key, value in need.shrunk(share).items())
    parts = " and ".join(
        f"{format_bytes(need.size)} for {need.what}" for need in needs if need.size > room / 10
    )
    change = f"Set {settings}"
    if resuming:
        change = f"A resume cannot change that. Start a new run with init_from=THIS_RUN {settings}"
    return ConfigError(
        f"This run needs about {parts}, but only {format_bytes(free)} of memory is free. {_advice(change)}"
    )


def _advice(change: str | None) -> str:
    more = "close other programs, or raise the container's or job's limit"
    return (
        f"{change}; or {more}." if change else f"To resume, {more}."
    ) + f" If more is to be had, such as swap, say how much in {MEMORY_VARIABLE}."
