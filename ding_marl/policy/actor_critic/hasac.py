"""HASAC: soft actor-critic in which the agents step one after another (Liu et al., 2024).

a ~ pi(o)
for each agent i, in a fresh random order:
    maximise  min over critics of Q(s, a) + alpha_i H_i     as in MASAC, over its own action
    a_i ~ pi_i(o_i)                                         now with its updated weights
"""

import torch
from torch import Tensor

from ding_marl.data.meter import Meter
from ding_marl.model import TeamNetwork
from ding_marl.model.team import separate_actors
from ding_marl.policy.actor_critic.masac import MASACOptions, SoftActorCritic, joint_draw
from ding_marl.policy.actor_critic.replayed_rows import Rows
from ding_marl.policy.options import SequentialOptions
from ding_marl.registry import POLICY_REGISTRY


class HASACOptions(SequentialOptions, MASACOptions):
    simultaneous = "masac"


@POLICY_REGISTRY.register("hasac")
class HASAC(SoftActorCritic):
    """Heterogeneous-agent soft actor-critic: an actor for each agent, updated in turn."""

    Options = HASACOptions
    options: HASACOptions

    def actor_networks(self) -> dict[str, TeamNetwork]:
        self._actors = separate_actors(self.actors, "HASAC")
        return {f"actor_{agent}": actor for agent, actor in enumerate(self._actors)}

    def improve_team(self, rows: Rows, features: Tensor) -> tuple[Tensor, dict[str, float]]:
        spec, order = self.spec, self.rng.permutation(self.spec.agent_num).tolist()
        with torch.no_grad():
            actions = list(
                joint_draw(self.draw(self.actors, rows, spec.groups), rows).tensor_split(self.edges[1:-1], 1)
            )
        entropy, meter = torch.zeros_like(rows.acts, dtype=features.dtype), Meter()
        for agent in order:
            actor, own = self._actors[agent], rows.only(agent, spec)
            groups = [spec.groups[spec.places[spec.agents[agent]][0]]]
            draws = self.draw(actor, own, groups)
            actions[agent] = joint_draw(draws, own)
            entropy[:, agent : agent + 1], report = self.improve(
                f"actor_{agent}", range(agent, agent + 1), own, draws, torch.cat(actions, 1), features
            )
            meter.add(**report)
            if agent != order[-1]:
                with torch.no_grad():
                    actions[agent] = joint_draw(self.draw(actor, own, groups), own)
        return entropy, meter.take()
