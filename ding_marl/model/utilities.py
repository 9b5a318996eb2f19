"""Critics of the joint action, helped by a value for each agent's choice, as in VDN.

    Q_k(s, a) = J_k(s, a) + sum over agents of U_i(o_i)[a_i]

J must find out from rewards which part of the state bears on which agent's choice. U is told that by its
shape, so it ranks the choices from far fewer steps. Its mean over the choices is 0, as in a dueling network
(Wang et al., 2016), which leaves to J the state's value and what the agents achieve only together.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.envs import Group
from ding_marl.envs.codec import ActionCodec
from ding_marl.model.team import TeamInput, TeamNetwork, joint_action_size
from ding_marl.rl.distributions import join


class CriticsWithUtilities(nn.Module):
    """Has the methods of `JointCritics`. Its features end with a utility for each column of the action."""

    def __init__(self, joint: Any, utilities: TeamNetwork, groups: Sequence[Group]) -> None:
        super().__init__()
        self.joint, self.utilities, self.hidden_size = joint, utilities, joint.hidden_size
        self._codecs = [group.action for group in groups]
        self._sizes = [joint.action_weight.shape[2], joint_action_size(groups)]

    @property
    def scale(self) -> Any:
        return self.joint.scale

    def encode(self, state: Sequence[Tensor], team: TeamInput) -> Tensor:
        """[T, B, K, W + A]"""
        features = self.joint.encode(state, team)
        outputs, _ = self.utilities(
            team, features.new_zeros(*team.acts.shape[1:], self.utilities.hidden_size)
        )
        utility = join([_centred(*pair).flatten(2) for pair in zip(outputs, self._codecs)], 2)
        return torch.cat([features, utility[:, :, None].expand(*features.shape[:3], -1)], -1)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        shared, utility = features.split(self._sizes, -1)
        return self.joint(shared, action) + (utility * action).sum(-1)

    @torch.no_grad()
    def each_choice(self, features: Tensor, action: Tensor, branches: Sequence[slice]) -> list[Tensor]:
        shared, utility = features.split(self._sizes, -1)
        taken = utility * action  # [K, R, A]
        total = taken.sum(-1)
        return [
            value + (total - taken[..., own].sum(-1))[:, None] + utility[..., own].mT
            for value, own in zip(self.joint.each_choice(shared, action, branches), branches)
        ]


def _centred(output: Tensor, codec: ActionCodec) -> Tensor:
    """[..., choices + continuous] from an actor's `output`: each branch less its mean, and then zeros."""
    branches = output[..., : codec.choices].split(list(codec.branches), -1) if codec.branches else ()
    rest = [output.new_zeros(*output.shape[:-1], codec.continuous)] if codec.continuous else []
    return join([*(each - each.mean(-1, keepdim=True) for each in branches), *rest], -1)
