"""What stages tell each other."""

from dataclasses import dataclass, field
from typing import Any

from ding_marl.data import Batch
from ding_marl.envs.runner import Episodes
from ding_marl.policy import Policy
from ding_marl.policy.opponents import Lineup


@dataclass
class Context:
    policy: Policy

    # Kept for the whole run, and across a resume.
    iteration: int = 0
    env_step: int = 0
    agent_step: int = 0  # decisions, counting each agent
    episode: int = 0
    train_iter: int = 0
    wall_seconds: float = 0.0
    last_eval_return: float | None = None
    last_eval_step: int | None = None
    best_eval_return: float | None = None
    best_eval_step: int | None = None
    stop_reason: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # over `env.kwargs`, in later training episodes
    opponents: Lineup | None = None  # of later training episodes, with `env.others=pool`

    # Of this iteration only.
    previous_env_step: int = 0
    rollout: Batch | None = None  # NumPy arrays that the next iteration overwrites
    episodes: Episodes | None = None  # the training episodes that ended, if any did
    evaluation: Episodes | None = None
    fresh_leads: list[float] = field(default_factory=list)  # over a random team, if the end left a doubt
    metrics: dict[str, float] = field(default_factory=dict)  # logged as their means since the last row
    interrupted: bool = False

    stage_seconds: dict[str, float] = field(default_factory=dict)  # by name, since the run was last opened
    compile_seconds: float = 0.0  # since then too; no other time includes it

    def stop(self, reason: str = "a stage asked to stop") -> None:
        """End the run after this iteration."""
        self.stop_reason = self.stop_reason or reason

    def passed_multiple_of(self, steps: int) -> bool:
        return self.env_step // steps > self.previous_env_step // steps


KEPT = (
    "iteration",
    "env_step",
    "agent_step",
    "episode",
    "train_iter",
    "wall_seconds",
    "last_eval_return",
    "last_eval_step",
    "best_eval_return",
    "best_eval_step",
    "stop_reason",
)
