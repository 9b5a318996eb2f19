"""What runs in a Ray worker: a share of the copies, and the acting network to play them."""

import pickle
import random
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
import threadpoolctl
import torch

from ding_marl.config.sent_files import UserFiles
from ding_marl.envs.copy_numbers import keep_to
from ding_marl.envs.runner import Runner
from ding_marl.errors import describe_with_traceback
from ding_marl.middleware.rollouts import Conditions, Quota, Rollouts
from ding_marl.model.backend import Backend
from ding_marl.model.precision import flush_denormals
from ding_marl.policy.acting import ActingNetwork, NetworkPlayer

MakeRunner = Callable[[int, int], Runner]  # from a number of copies and a seed


class Recipe(NamedTuple):
    """Sent to each worker once."""

    make_runner: MakeRunner
    make_player: Callable[..., NetworkPlayer]
    acting: ActingNetwork
    fused: bool


class Orders(NamedTuple):
    """Sent to each worker once an iteration."""

    weights: dict[str, np.ndarray]  # with the observation normalisers
    exploration: bytes
    env_step: int
    conditions: Conditions


class WorkerFailure(NamedTuple):
    text: str


class RolloutWorker:
    """Rollouts and orders travel as plain pickles, which Ray moves faster than many small arrays."""

    def __init__(self) -> None:
        self._runner: Runner | None = None
        self._copies = Path(tempfile.gettempdir(), f"ding-marl-files-{random.getrandbits(64):x}")
        self._exploration = b""

    def call(self, method: str, *arguments: Any) -> Any:
        """A failure comes back as text, since the driver may be unable to rebuild its exception."""
        try:
            return getattr(self, f"_{method}")(*arguments)
        except Exception as error:
            return WorkerFailure(describe_with_traceback(error).rstrip())

    def _start(
        self, files: UserFiles, recipe: bytes, quota: Quota, seed: np.random.SeedSequence, numbers: list[int]
    ) -> str:
        """Gives the node that it is on."""
        files.install(self._copies)
        keep_to(numbers)
        make_runner, make_player, acting, fused = pickle.loads(recipe)
        Backend(False, fused).accelerate(acting)
        threadpoolctl.threadpool_limits(1)
        torch.set_num_threads(1)
        flush_denormals()
        self._runner = make_runner(quota.copies, _seed_globals(seed))
        self._rollouts = Rollouts(make_player(acting, quota.copies, None, seed), self._runner, quota)
        return ray.get_runtime_context().get_node_id()

    def _play(self, pickled_orders: bytes, pace: float) -> bytes:
        orders, player = pickle.loads(pickled_orders), self._rollouts.player
        player.acting.load_state_dict({name: torch.from_numpy(x) for name, x in orders.weights.items()})
        if orders.exploration != self._exploration:  # otherwise it keeps whatever state it has gathered
            self._exploration, player.exploration = orders.exploration, pickle.loads(orders.exploration)
        played = self._rollouts.play(orders.env_step, pace, orders.conditions)
        return pickle.dumps(played, pickle.HIGHEST_PROTOCOL)

    def _save(self) -> bytes:
        return pickle.dumps(self._rollouts.state_dict())

    def _restore(self, pickled_state: bytes, seed: np.random.SeedSequence) -> None:
        """With no state, the worker had been lost when the run saved, and only needs a new seed."""
        _seed_globals(seed)
        self._rollouts.player.rng = np.random.default_rng(seed)
        if (state := pickle.loads(pickled_state)) is not None:
            self._rollouts.load_state_dict(state)

    def _close(self) -> None:
        try:
            if self._runner is not None:
                self._runner.env.close()
        finally:
            shutil.rmtree(self._copies, ignore_errors=True)


def _seed_globals(seed: np.random.SeedSequence) -> int:
    """For environments that draw from the global generators. Gives the number that they were seeded with."""
    number = int(seed.generate_state(1)[0])
    np.random.seed(number)
    random.seed(number)
    torch.manual_seed(number)
    return number
