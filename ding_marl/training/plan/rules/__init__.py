"""The plan's rules. Each reads the spec, the budget and the probe, and none a task's name."""

import math

from ding_marl.envs import EnvSpec
from ding_marl.envs.traits import Traits
from ding_marl.policy import COMA, PQN
from ding_marl.policy.actor_critic.base import CentralQ
from ding_marl.policy.on_policy.base import OnPolicy
from ding_marl.policy.value.base import QLearning
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.plan.planner import Planner
from ding_marl.training.plan.rules import off_policy, on_policy
from ding_marl.training.plan.rules.budget import plenty, power_of_two

_STEPS_FOR_A_COPY = 10_000  # with fewer, more copies cost memory and start-up, and long episodes never end
_SHORTEST_HORIZON, _LONGEST_HORIZON = 5, 200


def copies(planner: Planner, batched: bool) -> None:
    budget = planner["max_env_step"]
    if batched:
        count, reason = (
            power_of_two(16 * plenty(planner), 16, 128),
            "a batched simulator steps many at once",
        )
    else:
        count = power_of_two(budget / _STEPS_FOR_A_COPY, 4, 16)
        reason = "each copy should play many episodes"
    if planner["collector.type"] == "local" and not planner.is_set("policy.collect.n_episode"):
        planner.decide(reason, {"env.collector_env_num": count, "env.evaluator_env_num": count // 2})


def learning(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
    kind, with_sets = POLICY_REGISTRY.get(planner["policy.type"]), reads_sets(planner, spec)
    on_policy.few_rewards(planner, spec, traits, kind, with_sets)
    horizon, reason = _horizon(planner, traits)
    planner.decide(reason, {"policy.learn.discount_factor": round(1 - 1 / horizon, 3)})
    planner.decide("the last steps should settle the team", {"policy.learn.anneal": True})
    if traits.terminates_on_time and kind.reads_state:
        planner.decide(
            f"episodes terminate at step {traits.length:,}, so a value depends on the time left",
            {"policy.critic_clock": True},
        )
    if traits.binary_observations and planner["env.image_layout"] == "flat":
        planner.decide(
            "the grids hold zeros and ones, and scaling each cell would magnify the rare ones",
            {"policy.obs_norm": "pooled"},
        )
    if with_sets:
        planner.decide(
            "networks that do not depend on the team's size can play at any",
            {"policy.model.agent_id": False, "policy.mixer.type": "attention"},
        )
    if issubclass(kind, OnPolicy):
        on_policy.ppo_family(planner, spec, traits, kind, with_sets)
    elif issubclass(kind, QLearning):
        off_policy.q_learning(planner, traits, with_sets)
    elif issubclass(kind, CentralQ):
        off_policy.actor_critic(planner, spec, traits)
    elif kind is PQN:
        off_policy.explore(planner)
    elif kind is COMA:
        on_policy.coma(planner)


def reads_sets(planner: Planner, spec: EnvSpec) -> bool:
    use = planner["policy.entities.use"]
    return spec.description.get("entities_asked", False) if use is None else use


def _horizon(planner: Planner, traits: Traits) -> tuple[float, str]:
    """1 / (1 - discount). A short one is biased but is learned from less data (Jiang et al., 2015)."""
    length = traits.length
    steps, reason = {
        "last": (length, "rewards may come as late as the end of"),
        "contest": (length, "play decides the end of"),
        "rare": (length / 4, "rewards are rare in"),
        "steady": (max(math.sqrt(length), length / 20), "rewards come throughout"),
    }[traits.payoff]
    least = _SHORTEST_HORIZON * (1 if traits.payoff == "steady" else 2)
    return min(max(steps, least), _LONGEST_HORIZON), f"{reason} episodes of up to {length:,} steps"
