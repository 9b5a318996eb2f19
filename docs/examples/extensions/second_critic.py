"""MAPPO with a second critic, which learns how many leaps lie ahead so that the actors can avoid them."""

from ding_marl.config import option
from ding_marl.policy import MAPPO
from ding_marl.registry import POLICY_REGISTRY


@POLICY_REGISTRY.register("careful_mappo")
class CarefulMAPPO(MAPPO):
    class Options(MAPPO.Options):
        leap_cost: float = option(0.2, "What a leap costs, in units of the reward.", ge=0)

    def build(self):
        behavior = super().build()
        self.add_critic("leaps", lambda rollout: rollout.steps.info["leap"])
        return behavior

    def advantages(self, batch, by_critic):  # each [T, B, 1]
        return by_critic["reward"] - self.options.leap_cost * by_critic["leaps"]
