"""The other side of a game whose sides differ, which learns in turn with the team."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.envs.runner import Episodes, Runner
from ding_marl.errors import notice
from ding_marl.middleware import Collector, Context, Learner, Stages
from ding_marl.middleware.checkpointer import team_of
from ding_marl.policy import Policy
from ding_marl.policy.opponents import Lineup
from ding_marl.runs.checkpoint import write_checkpoint
from ding_marl.runs.files import write_text
from ding_marl.runs.folder import RunFolder
from ding_marl.runs.outages import insist
from ding_marl.training.resuming import start_from_weights
from ding_marl.training.schema import Config


class Rival:
    """A policy with a collector and a learner of its own, for which it stands in as their Trainer."""

    def __init__(
        self,
        policy: Policy,
        runner: Runner,
        header: dict[str, Any],
        seed_for: Callable[[str], np.random.SeedSequence],
    ) -> None:
        self.policy, self.training_envs, self.seed_for, self.stages = policy, runner, seed_for, Stages()
        trainer: Any = self
        self._collector, self._learner = Collector(trainer), Learner(trainer)
        self._parts: dict[str, Any] = dict(policy=policy, collector=self._collector, learner=self._learner)
        self._header = header

    def start_from(self, run: str, config: Config) -> None:
        if (folder := RunFolder(Path(run, "rival"))).holds_a_run():
            start_from_weights(self.policy, config, str(folder.path))
        else:
            notice(f"The run '{run}' has no rival, so the other side starts untrained.")

    def take_turn(self, ctx: Context, opponents: Lineup) -> Episodes | None:
        """One iteration, whose steps count against the run's budget. Gives the episodes that ended."""
        own = Context(self.policy, env_step=ctx.env_step, env_kwargs=ctx.env_kwargs, opponents=opponents)
        self._collector(own)
        self._learner(own)
        ctx.env_step = ctx.policy.env_step = own.env_step
        if own.episodes is not None:
            own.metrics["mean_return"] = float(own.episodes.returns.mean())
        ctx.metrics |= {f"rival/{name}": value for name, value in own.metrics.items()}
        return own.episodes

    def save(self, path: Path) -> None:
        """As a run folder that can be scored, exported and played against."""
        folder, state = RunFolder(path), {"header": self._header, "team": team_of(self.policy)}
        insist(lambda: write_checkpoint(folder.best, state))
        insist(lambda: write_text(folder.config, self._header["config"]))

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
