"""Behaviour cloning: actors alone, which the teacher's stage trains."""

from ding_marl.data import Batch
from ding_marl.exploration import Sampling
from ding_marl.policy.base import Behavior, Policy, Update
from ding_marl.registry import POLICY_REGISTRY


@POLICY_REGISTRY.register("bc")
class BC(Policy):
    """Imitates `teacher.data` or `teacher.actor`, and learns nothing from rewards."""

    reads_state = False
    default_n_sample = 128
    needs_teacher = True

    def build(self) -> Behavior:
        return Behavior(self.networks.actor("policy"), Sampling())

    def update(self, batch: Batch) -> Update:
        return Update({}, gradient_steps=0)
