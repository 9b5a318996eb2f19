"""The plan's rules. Each reads the spec, the budget and the probe, and none a task's name."""

import math
from typing import Any

from ding_marl.envs import EnvSpec
from ding_marl.envs.traits import Traits
from ding_marl.policy import COMA, HATRPO, PQN
from ding_marl.policy.actor_critic.base import CentralQ
from ding_marl.policy.on_policy.base import OnPolicy
from ding_marl.policy.value.base import QLearning
from ding_marl.registry import MIXER_REGISTRY, POLICY_REGISTRY
from ding_marl.training.plan.planner import Planner

FEW_STEPS = 100_000  # up to here, steps are dearer than updates
_STEPS_FOR_A_COPY = 10_000  # with fewer, more copies cost memory and start-up, and long episodes never end
_SHORT_EPISODE, _LONG_EPISODE = 10, 50
_EARLY_EPISODE = 100
_FEW_AGENTS = 4
_EPOCHS_FOR_SETS = 3
_MOST_REPLAYING = 2.5  # times the usual updates; more gained nothing
_SHORTEST_HORIZON, _LONGEST_HORIZON = 5, 200


def copies(planner: Planner, batched: bool) -> None:
    budget = planner["max_env_step"]
    if batched:
        count, reason = (
            _power_of_two(16 * _plenty(planner), 16, 128),
            "a batched simulator steps many at once",
        )
    else:
        count = _power_of_two(budget / _STEPS_FOR_A_COPY, 4, 16)
        reason = "each copy should play many episodes"
    if planner["collector.type"] == "local" and not planner.is_set("policy.collect.n_episode"):
        planner.decide(reason, {"env.collector_env_num": count, "env.evaluator_env_num": count // 2})


def learning(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
    kind = POLICY_REGISTRY.get(planner["policy.type"])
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
    if with_sets := reads_sets(planner, spec):
        planner.decide(
            "networks that do not depend on the team's size can play at any",
            {"policy.model.agent_id": False, "policy.mixer.type": "attention"},
        )
    if issubclass(kind, OnPolicy):
        changes = planner["env.schedule"] or planner["env.others"] == "pool"
        if changes and _is_discrete(spec):
            planner.decide(
                "the task keeps changing, so the team must not settle early",
                {"policy.learn.entropy_weight": 0.3},
            )
        if planner["teacher"] is not None:
            _pupil(planner, spec, traits)
        if has_faint_signal(planner, spec, traits):
            _faint_signal(planner, spec)
        _on_policy(planner, spec, traits, kind, with_sets)
        if any(group.action.branches for group in spec.groups):
            planner.decide(
                "a choice that is never tried again cannot be found to be better",
                {"policy.learn.probability_floor": 0.1},
            )
        if traits.speakers and not traits.zero_sum:
            planner.decide(
                "some choices are messages, and nobody learns to listen until they mean something",
                {"policy.learn.speakers": list(traits.speakers)},
            )
        if planner["world_model"] is not None and traits.payoff == "steady":
            _imagining(planner, spec)
    elif issubclass(kind, QLearning):
        _q_learning(planner, traits, with_sets)
    elif issubclass(kind, CentralQ):
        _actor_critic(planner, spec, traits)
    elif kind is PQN:
        _explore(planner)
    elif kind is COMA:
        planner.decide(
            "the budget should hold hundreds of iterations",
            {"policy.collect.n_sample": _power_of_two(planner["max_env_step"] / 300, 128, 8192)},
        )
        planner.decide(
            "returns know what a critic of the state cannot see",
            {"policy.learn.advantage_from_return": True, "policy.learn.learning_rate": 3e-3},
        )


def reads_sets(planner: Planner, spec: EnvSpec) -> bool:
    use = planner["policy.entities.use"]
    return spec.description.get("entities_asked", False) if use is None else use


def has_faint_signal(planner: Planner, spec: EnvSpec, traits: Traits) -> bool:
    """Whether each actor learns only from its own steps, and from rare rewards that mostly others earned."""
    kind = POLICY_REGISTRY.get(planner["policy.type"])
    is_alone = issubclass(kind, OnPolicy) and not (kind.own_rewards or planner["policy.share_params"])
    return is_alone and traits.payoff == "rare" and spec.agent_num > 2 and planner["teacher"] is None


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


def _on_policy(planner: Planner, spec: EnvSpec, traits: Traits, kind: Any, with_sets: bool) -> None:
    budget, far_sighted = planner["max_env_step"], traits.payoff in ("last", "contest")
    planner.decide(
        "long returns are noisy, so they need long traces and large batches"
        if far_sighted
        else "short returns allow short traces and many small iterations",
        {
            "policy.collect.gae_lambda": 0.9 if far_sighted else 0.7,
            "policy.collect.n_sample": _power_of_two(budget / (200 if far_sighted else 300), 128, 8192),
        },
    )
    if far_sighted:
        planner.decide("layer norm steadies learning from noisy returns", {"policy.model.norm_type": "LN"})
    if with_sets:
        planner.decide(
            "with few updates, wide tokens are learned sooner than attention between them",
            {"policy.entities.width": 64, "policy.entities.blocks": 0},
        )
    if kind is HATRPO:  # which takes one step on the whole rollout
        return
    steps = planner["policy.collect.n_sample"] or kind.default_n_sample
    epochs, rate = max(round((3 if far_sighted else 8) / _plenty(planner)), 1), 3e-3 if far_sighted else 2e-3
    if not (far_sighted or _is_discrete(spec) or planner.is_set("policy.learn.learning_rate")):
        planner.decide(
            "a small move of a narrow Gaussian is a large change, so only the critics take full steps",
            {"policy.learn.critic_learning_rate": rate},
        )
        rate = round(min(7e-4 * _plenty(planner), rate), 5)
    if with_sets and epochs < _EPOCHS_FOR_SETS:
        planner.decide(
            "networks that read sets gain from more and smaller steps",
            {
                "policy.learn.epoch_per_collect": _EPOCHS_FOR_SETS,
                "policy.learn.learning_rate": round(rate * epochs / _EPOCHS_FOR_SETS, 5),
            },
        )
    planner.decide(
        "the fewer the steps, the more often each is learned from",
        {
            "policy.learn.epoch_per_collect": epochs,
            "policy.learn.batch_size": max(steps // 4, 64),
            "policy.learn.learning_rate": rate,
        },
    )


def _faint_signal(planner: Planner, spec: EnvSpec) -> None:
    values = {
        "policy.collect.gae_lambda": 0.9,
        "policy.collect.n_sample": _power_of_two(planner["max_env_step"] / 75, 512, 8192),
    }
    if _is_discrete(spec):
        values["policy.learn.entropy_weight"] = 0.1
    planner.decide("an actor of its own must not settle on rare rewards that others earned", values)


def _pupil(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
    budget, is_discrete = planner["max_env_step"], _is_discrete(spec)
    teacher = planner["teacher"]

    def phases(lead: int, fade: int) -> dict[str, int]:
        return {f"teacher.{key}": steps for key, steps in teacher.phases(lead, fade).items() if teacher.actor}

    if traits.payoff == "rare":
        planner.decide(
            "rare rewards teach slowly, so the teacher should show much",
            phases(3 * budget // 20, budget // 5),
        )
        planner.decide(
            "large steps on rare rewards would undo what the teacher has shown",
            {"policy.learn.learning_rate": 3e-4, "policy.learn.critic_learning_rate": 2e-3},
        )
    elif traits.payoff == "steady":
        planner.decide(
            "steady rewards soon teach more than a teacher, whose habits must not sit too deep",
            {"teacher.updates": 1000}
            | phases(budget // 40, budget // 4)
            | ({"policy.learn.entropy_weight": 0.25} if is_discrete else {}),
        )
    elif is_discrete:
        planner.decide(
            "a pupil is too sure of its teacher's choices to find better ones",
            {"policy.learn.entropy_weight": 0.05},
        )


def _imagining(planner: Planner, spec: EnvSpec) -> None:
    values: dict[str, Any] = {"policy.model.encoder_hidden_size_list": [128, 128]}
    if _is_discrete(spec):
        values["policy.learn.entropy_weight"] = 0.1
    planner.decide("imagined steps are plenty, and can fill wider networks and pay for exploring", values)


def _q_learning(planner: Planner, traits: Traits, with_sets: bool) -> None:
    _explore(planner)
    if planner["init_from"] is not None:
        planner.decide(
            "trained values should be refined, and not buried under random play",
            {"policy.other.eps.start": 0.2, "policy.learn.learning_rate": 5e-4},
        )
    planner.decide(
        "layer norm keeps values from running away",
        {"policy.model.norm_type": "LN", "policy.model.hidden_size_list": [128, 64]},
    )
    if traits.payoff == "rare" and traits.smooth and not with_sets:
        planner.decide(
            "a smooth network carries a rare reward over to states like it",
            {"policy.model.activation": "tanh"},
        )
    planner.decide("no agent may be muted", {"policy.mixer.least_weight": 0.25, "policy.least_lambda": 1.0})
    is_short = traits.payoff in ("steady", "rare")
    if is_short:
        planner.decide(
            "short returns allow batches of many short chunks",
            {
                "policy.collect.unroll_len": 8,
                "policy.other.replay_buffer.burn_in": 4,
                "policy.learn.learning_rate": 3e-3 if traits.payoff == "steady" else 2e-3,
            },
        )
    else:
        planner.decide(
            "a late reward needs long chunks",
            {
                "policy.collect.unroll_len": min(max(traits.length, 2), 50)
                if traits.payoff == "last"
                else 20,
                "policy.learn.batch_size": 16,
                "policy.learn.learning_rate": 2e-3,
            },
        )
    if planner["world_model"] is not None and traits.payoff == "steady":
        planner.decide("a trace would add up a world model's errors", {"policy.learn.td_lambda": 0.0})
    planner.decide(
        "traces are quick but count exploration as play, so only long episodes get them",
        {"policy.learn.td_lambda": 0.0 if traits.length <= _SHORT_EPISODE else 0.4 if is_short else 0.8},
    )
    if planner["world_model"] is not None and _can_pop_art(planner):
        planner.decide(
            "real and imagined values differ, and an annealed network could not follow their statistics",
            {"policy.pop_art": True},
        )
    # An update on sets costs much more, and teaches much more unless rewards are rare.
    factor = 1 / 3 if with_sets and traits.payoff != "rare" else 1.0
    if planner["world_model"] is None:  # which adds updates of its own
        factor = min(factor * _scarcity(planner), _MOST_REPLAYING)
    _replay(planner, factor / (10 if is_short else 20))


def _can_pop_art(planner: Planner) -> bool:
    if planner["policy.type"] != "qmix" or not planner["policy.learn.value_norm"]:
        return False
    return hasattr(MIXER_REGISTRY.get(planner["policy.mixer.type"]), "rescale")


def _actor_critic(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
    planner.decide("layer norm keeps critics steady at many updates a step", {"policy.model.norm_type": "LN"})
    if not any(group.action.branches for group in spec.groups):  # a deep head would run for each choice
        planner.decide(
            "a continuous action needs a critic that reads it with the state",
            {
                "policy.model.hidden_size_list": [128, 128],
                "policy.model.critic_encoder_hidden_size_list": [],
                "policy.model.critic_head_hidden_size": 128,
                "policy.model.critic_head_layer_num": 2,
                "policy.learn.critic_learning_rate": 2e-3,
            },
        )
        planner.decide(
            "actors that learn from too narrow a start keep their first habit",
            {"policy.learn.learning_starts": min(planner["max_env_step"] // 12, 10_000)},
        )
        if spec.agent_num <= _FEW_AGENTS and not POLICY_REGISTRY.get(planner["policy.type"]).own_rewards:
            planner.decide("a few actors can each afford a role of their own", {"policy.share_params": False})
    else:
        planner.decide(
            "what a choice is worth shows soonest in the agent's own view",
            {"policy.model.critic_utilities": True},
        )
        if traits.payoff == "last":  # elsewhere memory is not worth several times the CPU
            planner.decide("a late reward may depend on what was seen early", {"policy.model.use_lstm": True})
    if traits.length > (_SHORT_EPISODE if traits.payoff == "steady" else _LONG_EPISODE):
        planner.decide("several rewards in a target credit an action sooner", {"policy.nstep": 3})
    if traits.length > _LONG_EPISODE:
        planner.decide(
            "long episodes need targets that move slowly", {"policy.learn.target_update_theta": 0.02}
        )
        planner.decide(
            "actors that cool too soon settle for the first thing that pays",
            # With a world model there are several times as many updates for a real step.
            {
                "policy.learn.alpha": 1.0,
                "policy.learn.learning_rate_alpha": 4e-4 if planner["world_model"] else 1e-3,
            },
        )
    budget, is_continuous = planner["max_env_step"], not any(group.action.branches for group in spec.groups)
    is_long = is_continuous and traits.payoff == "steady" and traits.length > 2 * _EARLY_EPISODE
    if is_long and planner["teacher"] is None and not planner["constraints"]:
        planner.decide(
            "a clumsy team gets stuck, and would spend most of a long episode there",
            {
                "policy.collect.early_steps": min(budget // 4, 25_000) or 1,
                "policy.collect.early_time_limit": _EARLY_EPISODE,
            },
        )
    _replay(planner, 1 / 2 if is_long and planner["world_model"] is None else 1 / 4)


def _explore(planner: Planner) -> None:
    if planner["teacher"] is not None:
        planner.decide(
            "what a teacher has shown should not be buried under random play",
            {"policy.other.eps.start": 0.1},
        )
    if ends := [int(points[-1][0]) for points in planner["env.schedule"].values()]:
        planner.decide(
            "exploration should last while the task changes", {"policy.other.eps.decay": max(*ends, 1)}
        )
    planner.decide(
        "exploration should fade early enough to refine what it found",
        {"policy.other.eps.decay": max(planner["max_env_step"] // 5, 1)},
    )


def _replay(planner: Planner, updates_a_step: float) -> None:
    """`updates_a_step` is for a budget of few steps."""
    steps = planner["policy.collect.n_sample"] or POLICY_REGISTRY.get(planner["policy.type"]).default_n_sample
    values = {"policy.learn.learning_starts": min(planner["max_env_step"] // 10, 1000)}
    if not planner.is_set("policy.collect.n_episode"):
        values["policy.learn.update_per_collect"] = max(round(steps * updates_a_step / _plenty(planner)), 1)
    planner.decide("the fewer the steps, the more often each is replayed", values)


def _is_discrete(spec: EnvSpec) -> bool:
    return not any(group.action.continuous for group in spec.groups)


def _plenty(planner: Planner) -> float:
    """1 for a budget of few steps, and growing with the root of a larger one."""
    return math.sqrt(max(planner["max_env_step"] / FEW_STEPS, 1))


def _scarcity(planner: Planner) -> float:
    """1 for a budget of few steps, and growing with the root of how far a smaller one falls short."""
    return math.sqrt(max(FEW_STEPS / planner["max_env_step"], 1))


def _power_of_two(wanted: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(wanted)), least), most)
