"""Which algorithm `policy.type=auto` stands for, and whether it learns in a world model."""

from collections.abc import Iterator

from ding_marl.envs import EnvSpec
from ding_marl.envs.traits import Traits
from ding_marl.policy.value.base import QLearning
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.plan.planner import Planner
from ding_marl.world_model.layout import why_unmodelled

_MOST_STEPS_TO_REPLAY = 300_000  # with more, an update for each step takes hours on a CPU
_LONGEST_FOR_RETURNS = 200  # of episodes whose outcome on-policy returns credit better than a replayed critic
_WEIGHT_OF_OTHERS = 3  # together, against an agent's own; their advantages are mostly noise to it
_FEW_ENTITIES = 3
# With fewer steps a model has little time left once it is trusted, and with more, plain learning draws near.
_STEPS_FOR_A_MODEL = range(20_000, 50_001)


def choose_algorithm(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
    for name, reason in [] if planner.is_set("policy.type") else _candidates(planner, spec, traits):
        if POLICY_REGISTRY.get(name).misfit(spec) is None and planner.choose_policy(name, reason):
            break
    kind = POLICY_REGISTRY.get(planner["policy.type"])
    if kind.own_rewards and not traits.zero_sum:
        planner.decide(
            "agents with equal spaces learn from each other's steps", {"policy.share_params": True}
        )
        if not spec.turn_based:
            planner.decide(
                "own rewards teach soonest, but it is the team's return that counts",
                {
                    "policy.team_spirit": round(min(_WEIGHT_OF_OTHERS / max(spec.agent_num - 1, 1), 1), 2),
                    "policy.team_spirit_steps": planner["max_env_step"],
                },
            )
    # Values that grow from rare rewards need many updates, and flat networks make them cheaply.
    wants_flat = traits.payoff == "rare" and (issubclass(kind, QLearning) or _sees_few_entities(spec))
    if spec.has_entities and not wants_flat:
        planner.decide("what is learned of one entity holds for its like", {"policy.entities.use": True})
    planner.decide("a greedy team can go round in circles", {"policy.eval.actions": "better"})


def choose_world_model(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
    """For a simulator that is not batched, and whose steps are therefore dear."""
    is_plain = not (planner.keeps_networks or planner["teacher"] or planner["max_minutes"])
    is_open = is_plain and not planner.is_set("world_model") and planner["world_model"] is None
    suits = traits.smooth and traits.payoff == "steady" and not traits.zero_sum
    if is_open and suits and planner["max_env_step"] in _STEPS_FOR_A_MODEL and not why_unmodelled(spec):
        planner.choose_world_model("ensemble", "steps are few, and smooth motion can be learned and imagined")


def _sees_few_entities(spec: EnvSpec) -> bool:
    """Little then carries over from one to the next, and their order gives the team a convention."""
    return all(sum(each["count"] for each in group.entities) <= _FEW_ENTITIES for group in spec.groups)


def _candidates(planner: Planner, spec: EnvSpec, traits: Traits) -> Iterator[tuple[str, str]]:
    """The best first. The last takes every task."""
    if traits.zero_sum:
        yield "ippo", "the agents' rewards sum to zero, so each must learn from its own"
    continuous = all(group.action.kind == "continuous" for group in spec.groups)
    has_images = planner["env.image_layout"] != "flat" and any(g.observation.parts[1:] for g in spec.groups)
    plain = not (planner.keeps_networks or spec.turn_based or has_images)
    # A message helps only others, and random play cannot show it, since nobody listens yet.
    own = traits.own_rewards and not (traits.spillover or traits.speakers or spec.turn_based)
    worth_replaying = traits.payoff == "steady" or traits.length > _LONGEST_FOR_RETURNS
    if continuous and plain and worth_replaying and planner["max_env_step"] <= _MOST_STEPS_TO_REPLAY:
        if own and spec.agent_num > _WEIGHT_OF_OTHERS + 1:
            yield "isac", "actions are continuous, steps are few, and many agents have rewards of their own"
        yield "masac", "actions are continuous and steps are few, so each is worth replaying"
    if own and not planner.keeps_networks:
        yield "ippo", "each agent has a reward of its own, which shows best what it did"
    # Agents that differ often need a convention, such as a language, which values alone seldom find.
    alike = len(spec.groups) == 1 and spec.agent_num > 1
    if alike and plain and not planner["constraints"]:
        if traits.payoff == "steady":
            yield "qmix", "like agents share a steady reward, so replayed steps teach the most"
        # Epsilon fades, so rewards that random play never found are left to a policy that goes on sampling.
        if traits.payoff == "rare" and traits.smooth and traits.rewarded_share:
            yield "qmix", "like agents move smoothly towards rare rewards, each of which is worth replaying"
    yield "mappo", "it is the surest learner on the team's reward"
