"""Replay buffers: how items are drawn. The policy chooses what an item is."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ding_marl.config import Component, option
from ding_marl.data.chunk_store import ChunkStore
from ding_marl.data.record import Batch
from ding_marl.data.store import Store, row_bytes
from ding_marl.data.sum_tree import SumTree
from ding_marl.data.transition_store import TransitionSpec, TransitionStore
from ding_marl.errors import ConfigError
from ding_marl.machine import format_bytes, free_memory
from ding_marl.registry import BUFFER_REGISTRY

_DEFAULT_STEPS = 100_000
_DEFAULT_BYTES = 2 * 2**30
_ITEMS_AHEAD = 16_384


class ReplayOptions(Component):
    replay_buffer_size: int | None = option(
        None, "Capacity in steps. Default: 100,000, or fewer if they would take over 2 GiB.", ge=1
    )
    burn_in: int = option(8, "Steps replayed before a chunk to refresh the recurrent state.", ge=0)


def plan_store(options: Any, template: Batch, item: int | TransitionSpec) -> tuple[int, Store]:
    """A replay's capacity, and its store, which knows its size and has taken no memory yet."""
    capacity = options.replay_buffer_size or max(
        min(_DEFAULT_STEPS, _DEFAULT_BYTES // row_bytes(template)), 1
    )
    if isinstance(item, TransitionSpec):
        return capacity, TransitionStore(template, capacity, item, options.burn_in)
    return capacity, ChunkStore(template, capacity, item, options.burn_in)


@BUFFER_REGISTRY.register("uniform")
class Replay:
    """Draws every item that it holds equally often."""

    Options: type[ReplayOptions] = ReplayOptions

    def __init__(
        self, options: Any, template: Batch, item: int | TransitionSpec, seed: np.random.SeedSequence
    ) -> None:
        """`template` is any rollout of this team; only its shapes and dtypes are read. A number as `item`
        stands for episodes, cut into chunks where they are longer than that.
        """
        self.options = options
        self.capacity, self._store = plan_store(options, template, item)
        self.nbytes, self.description = self._store.nbytes, self._store.description
        self._check_fits()
        self._store.allocate()
        self._rng = np.random.default_rng(seed)

    def keep_on(self, place: Callable[[Any], Any]) -> None:
        """Keep the rows where `place` puts a record of NumPy arrays, such as on a GPU."""
        self._store.place, self._store.rows = place, place(self._store.rows)

    def __len__(self) -> int:
        """Items held."""
        return self._store.counts["items"] - self._store.counts["oldest"]

    def add(self, rollout: Batch) -> None:
        self._store.add(rollout)

    def clear(self) -> None:
        """Forget every item."""
        self._store.counts["oldest"] = self._store.counts["items"]

    def sample(self, size: int, env_step: int) -> Batch:
        """Items drawn with replacement and padded to the longest: `size` chunks, or `size` transitions."""
        self._sampled, weight = self._draw(self._store.items_for(size), env_step)
        return self._store.take(self._sampled)._replace(weight=self._store.place(weight))

    def report(self, errors: Any) -> None:
        """Take note of the mean absolute TD error of each item of the last sample; NaN if not yet known."""

    def state_dict(self) -> dict[str, Any]:
        return self._store.state_dict() | {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._store.load_state_dict(state)
        self._rng.bit_generator.state = state["rng"]

    def _samples_ahead(self, count: int, size: int, env_step: int) -> Iterator[Batch]:
        store = self._store
        while count:
            items, counts = store.items_for(size), dict(store.counts)
            ahead = min(count, max(_ITEMS_AHEAD // items, 1))
            slots, weights = zip(*(self._draw(items, env_step) for _ in range(ahead)))
            for batch, weight in zip(store.take_each(np.stack(slots)), weights):
                count -= 1
                yield batch._replace(weight=store.place(weight))
                if store.counts != counts:  # the items drawn ahead may be gone
                    break

    def _draw(self, size: int, env_step: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._rng.integers(self._store.counts["oldest"], self._store.counts["items"], size)
        return numbers % len(self._store.items["start"]), np.ones(size, np.float32)

    def _check_fits(self) -> None:
        available = free_memory()
        if self.nbytes > 0.9 * available:
            raise ConfigError(
                f"A replay of {self.capacity:,} steps needs {self.nbytes:,} bytes "
                f"({format_bytes(self.nbytes)}), but only {format_bytes(available)} of memory is free. Lower "
                "policy.other.replay_buffer.replay_buffer_size to "
                f"{int(self.capacity * 0.5 * available / self.nbytes):,} or less."
            )


def samples_of(replay: Replay, count: int, size: int, env_step: int) -> Iterator[Batch]:
    """What `count` calls of `replay.sample` give. A uniform replay draws them ahead, which is faster."""
    if type(replay) is Replay:
        return replay._samples_ahead(count, size, env_step)
    return (replay.sample(size, env_step) for _ in range(count))  # `report` may steer each next draw


class PrioritizedOptions(ReplayOptions):
    alpha: float = option(0.6, "How strongly priority follows the TD error; 0 is uniform.", ge=0, le=1)
    beta: float = option(0.4, "Exponent of the importance weights at the start.", ge=0, le=1)
    anneal_step: int = option(100_000, "Steps over which `beta` rises to 1.", ge=1)


@BUFFER_REGISTRY.register("prioritized")
class PrioritizedReplay(Replay):
    """Draws an item in proportion to its TD error to the power alpha (Schaul et al., 2016)."""

    Options = PrioritizedOptions

    def __init__(
        self, options: Any, template: Batch, item: int | TransitionSpec, seed: np.random.SeedSequence
    ) -> None:
        super().__init__(options, template, item, seed)
        self._priority = np.zeros(len(self._store.items["start"]))
        self._held = SumTree(len(self._priority))  # the priorities, with 0 for what is forgotten

    def add(self, rollout: Batch) -> None:
        store, before = self._store, dict(self._store.counts)
        super().add(rollout)
        oldest = store.counts["oldest"]
        self._held.set(store.slots(before["oldest"], oldest), 0.0)
        added = store.slots(max(before["items"], oldest), store.counts["items"])
        self._prioritize(added, self._priority.max() or 1.0)  # so that each is soon seen once

    def clear(self) -> None:
        super().clear()
        self._held = SumTree(len(self._priority))

    def report(self, errors: Any) -> None:
        errors = np.array(errors.tolist())
        if (known := ~np.isnan(errors)).any():
            self._prioritize(self._sampled[known], (errors[known] + 1e-3) ** self.options.alpha)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"priority": self._priority}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._priority[:], self._held = state["priority"], SumTree(len(self._priority))
        held = self._store.slots(self._store.counts["oldest"], self._store.counts["items"])
        self._held.set(held, self._priority[held])

    def _prioritize(self, slots: np.ndarray, priority: np.ndarray | float) -> None:
        self._priority[slots] = priority
        self._held.set(slots, self._priority[slots])

    def _draw(self, size: int, env_step: int) -> tuple[np.ndarray, np.ndarray]:
        total, oldest = self._held.total, self._store.counts["oldest"] % len(self._priority)
        # Counted from the oldest item, so that the draws do not depend on the ring's size.
        drawn = self._held.find((self._held.before(oldest) + total * self._rng.random(size)) % total)
        beta = np.interp(env_step, [0, self.options.anneal_step], [self.options.beta, 1.0])
        weight = self._priority[drawn] ** -beta
        return drawn, (weight / weight.max()).astype(np.float32)
