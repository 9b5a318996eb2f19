"""Gymnasium-Robotics' MaMuJoCo, in which agents drive the joints of one robot.

Every agent is paid the whole robot's reward, so set `env.team_reward=mean`.
"""

from typing import Any

import numpy as np

from ding_marl.errors import import_extra

_MaMuJoCo: Any = import_extra("gymnasium_robotics", "envs").mamujoco_v1.parallel_env


class _FullState(_MaMuJoCo):
    """MaMuJoCo's own option for the full state, `agent_obsk=None`, also merges the agents into one."""

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.single_agent_env.observation_space)

    def _get_obs(self) -> dict[str, np.ndarray]:
        # In place of a wrapper, which would pay for the local observations and then drop them.
        return dict.fromkeys(self.possible_agents, self.state())


def make(
    scenario: str = "HalfCheetah",
    agent_conf: str = "2x3",
    full_state: bool = True,
    render_mode: str | None = None,
    **kwargs: Any,
) -> Any:
    """With `full_state`, every agent sees the whole robot, as in HARL. The rest are MaMuJoCo's arguments."""
    return (_FullState if full_state else _MaMuJoCo)(scenario, agent_conf, render_mode=render_mode, **kwargs)
