"""QMIX with a Huber loss, and an option for it."""

from torch.nn import functional

from ding_marl.config import option
from ding_marl.policy import QMIX
from ding_marl.registry import POLICY_REGISTRY


@POLICY_REGISTRY.register("huber_qmix")
class HuberQMIX(QMIX):
    class Options(QMIX.Options):
        delta: float = option(1.0, "Errors larger than this count linearly.", gt=0)

    def loss(self, seen, goal):
        value, _ = super().loss(seen, goal)  # both [T, B, 1]
        return value, {"loss": functional.huber_loss(value, goal, reduction="none", delta=self.options.delta)}
