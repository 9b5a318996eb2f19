"""Whether the agents of a finished QTRAN or weighted QMIX run act as well as its joint value could.

python -m dizoo.benchmarks.joint_value RUN...

It plays the latest team, and then the best of all joint actions by the unrestricted value, on the same
episodes. A gap between the two returns is lost in the factorisation, not in learning the task.
"""

import argparse
import contextlib
import itertools
import sys
from pathlib import Path

import numpy as np
import torch

from ding_marl import ConfigError, resume
from ding_marl.data import Observed, tree
from ding_marl.envs.episodes import play_episodes
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.model import TeamInput
from ding_marl.model.mixers import TeamState
from ding_marl.policy.acting import NetworkPlayer, to_device
from ding_marl.policy.value.joint_q import JointQLearning
from ding_marl.runs.folder import RunFolder
from ding_marl.studies.report.reading import read_summary
from dizoo.benchmarks.references import EPISODES

_MOST_JOINT_ACTIONS = 1000


class JointPlayer:
    """Tries all J joint actions, along the axis that is usually time."""

    def __init__(self, policy: JointQLearning) -> None:
        group, *others = policy.spec.groups
        choices = group.action.choices
        if others or group.action.kind != "discrete" or choices**group.size > _MOST_JOINT_ACTIONS:
            raise ConfigError(
                f"This needs equal, discrete agents with at most {_MOST_JOINT_ACTIONS} joint actions."
            )
        if policy.acting.memory_size:
            raise ConfigError("This needs agents with no memory. Train with policy.model.use_lstm=false.")
        self._policy = policy
        self._actions = torch.tensor(list(itertools.product(range(choices), repeat=group.size)))  # [J, N]

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        pass

    def forget(self, agents: np.ndarray) -> None:
        pass

    @torch.no_grad()
    def act(self, observed: Observed) -> list[np.ndarray]:
        policy, joint = self._policy, self._policy.online.joint
        seen = tree.index(to_device(observed, policy.device), None)
        obs, acts = policy.acting.normalize(seen.obs), seen.acts
        q, _ = joint.agents(TeamInput(obs, acts, None, None), torch.zeros(*acts.shape[1:], 0))
        q, where = tree.map_arrays(
            lambda each: each.expand(len(self._actions), *each.shape[1:]),
            (q, TeamState(seen.mask, acts, policy.state(seen, obs))),
        )
        tried = self._actions[:, None, :, None].expand(*where.acts.shape, 1)
        value = joint(q, [tried], where)[..., 0]  # [J, B]
        if (mask := where.mask[0]) is not None:
            legal = mask.gather(-1, tried)[..., 0] | ~where.acts
            value = torch.where(legal.all(-1), value, -torch.inf)
        return [self._actions[value.argmax(0), :, None].numpy()]


def compare(policy: JointQLearning, episodes: int = EPISODES) -> tuple[float, float]:
    """The mean returns of the agents' own choices, and of the joint value's."""
    players = NetworkPlayer(policy.acting, episodes), JointPlayer(policy)
    with (
        contextlib.closing(EnvSource(policy.env_options)) as source,
        contextlib.closing(source.make(episodes)) as env,
    ):
        own, joint = (play_episodes(Runner(env, policy.env_options), each, episodes, 0) for each in players)
    return float(own.returns.mean()), float(joint.returns.mean())


def _finished(run: Path) -> JointQLearning:
    """Resuming a finished run trains nothing, and is the way to all of its networks."""
    if read_summary(RunFolder.existing(run)).get("stop_reason") != "max_env_step":
        raise ConfigError(f"'{run}' has not used its budget. Resume it first.")
    if not isinstance(policy := resume(run), JointQLearning):
        raise ConfigError(f"'{run}' has no joint value. Give a run of qtran or wqmix.")
    return policy


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    try:
        for run in parser.parse_args(words).runs:
            own, joint = compare(_finished(run))
            print(f"{run}: the agents earn {own:.4g}, and the joint value's best actions {joint:.4g}")
    except ConfigError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
