"""Copies that are made one by one from a factory."""

import contextlib
from collections.abc import Callable

import numpy as np

from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.adapters.base import Adapter
from ding_marl.envs.adapters.mask_method import MaskMethod
from ding_marl.envs.copy_numbers import Lease
from ding_marl.envs.seeding import global_streams_kept, seed_globals
from ding_marl.envs.spec import EnvSpec
from ding_marl.envs.variants import Mixture, Variant


class Copies(AdaptedEnvs):
    def __init__(
        self,
        spec: EnvSpec,
        open_copy: Callable[[int, Variant], Adapter],
        lease: Lease,
        seeds_globals: bool,
        first_copy: int = 0,
    ) -> None:
        """`open_copy` makes one from its number and a variant. The lease ends when they are closed."""
        self._open_copy, self._lease, self._first_copy = open_copy, lease, first_copy
        self._seeds_globals = seeds_globals
        self.adapters: list[Adapter] = []
        self._mixture = Mixture()
        self._variants: list[Variant] = [None] * len(lease.numbers)
        try:
            for copy in range(len(lease.numbers)):
                self.adapters.append(self._open(copy))
        except BaseException:
            with contextlib.suppress(Exception):  # the first failure is the one to report
                self.close()
            raise
        super().__init__(spec, self.adapters, first_copy, seeds_globals)

    def set_variants(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        for copy, seed in zip(indices.tolist(), seeds.tolist()):
            if (variant := self._mixture.draw(seed)) != self._variants[copy]:
                self._variants[copy] = variant
                self.rebuild(copy)
                self._seed_watch.forget()
        super().reset(indices, seeds)

    def rebuild(self, copy: int) -> slice:
        with contextlib.suppress(Exception):  # if it has crashed, it may not close cleanly
            self.adapters[copy].close()
        self.adapters[copy] = adapter = self._open(copy)
        if self._mask_methods:
            self._mask_methods[copy] = MaskMethod(adapter, self.spec.description["mask_method"])
        return slice(copy, copy + 1)

    def close(self) -> None:
        # Each is closed even if another raises, since it may hold a port or a process.
        with contextlib.ExitStack() as stack:
            stack.callback(self._lease.release)
            for adapter in reversed(self.adapters):
                stack.callback(adapter.close)

    def _open(self, copy: int) -> Adapter:
        if not self._seeds_globals:
            return self._open_copy(self._lease.numbers[copy], self._variants[copy])
        with global_streams_kept():
            seed_globals(self._first_copy + copy)
            return self._open_copy(self._lease.numbers[copy], self._variants[copy])
