"""A collector whose workers play the next rollout while the learner updates."""

import copy
import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import torch

from ding_marl.middleware.collector import Collector, conditions_of
from ding_marl.middleware.context import Context
from ding_marl.middleware.rollouts import Played, played_as_state, played_from_state

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class OverlappingCollector(Collector):
    """Each rollout is played with the weights from before the last iteration's updates.

    So it is for copies in this process too, although they play before the updates and gain nothing: where
    the copies run must not change what is learned.
    """

    checkpoint_key = "OverlappingCollector"

    def __init__(self, trainer: "Trainer") -> None:
        super().__init__(trainer)
        policy, self._player = trainer.policy, self.rollouts.player
        self._player.acting = policy.actor().network.to(policy.device)
        policy.backend.accelerate(self._player.acting)
        self._in_workers = trainer.training_envs.in_workers
        self._thread = trainer.resources.enter_context(
            ThreadPoolExecutor(1, "collector", initializer=torch.set_flush_denormal, initargs=(True,))
        )
        self._ahead: Played | Future[Played] | None = None

    def __call__(self, ctx: Context) -> None:
        super().__call__(ctx)
        self._order(ctx)

    def play(self, ctx: Context) -> Played:
        if self._ahead is None:
            self._order(ctx)
        return copy.deepcopy(self._awaited())  # the next rollout overwrites the arrays

    def state_dict(self) -> dict[str, Any]:
        ahead = None if self._ahead is None else played_as_state(self._awaited())
        return super().state_dict() | {"ahead": ahead}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["ahead"] is not None:
            self._ahead = played_from_state(state["ahead"], self.rollouts.storage)

    def _order(self, ctx: Context) -> None:
        self._player.acting.load_state_dict(ctx.policy.acting.state_dict())
        self._player.exploration = copy.deepcopy(ctx.policy.exploration)
        play = functools.partial(self.rollouts.play, ctx.env_step, conditions=conditions_of(ctx))
        self._ahead = self._thread.submit(play) if self._in_workers else play()

    def _awaited(self) -> Any:
        return self._ahead.result() if isinstance(self._ahead, Future) else self._ahead
