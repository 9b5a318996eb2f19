"""The rules for learners that use each rollout once."""

from typing import Any

from ding_marl.envs import EnvSpec
from ding_marl.envs.traits import Traits
from ding_marl.policy import HAPPO, HATRPO, MAPPO, MAT
from ding_marl.policy.on_policy.base import OnPolicy
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.plan.planner import Planner
from ding_marl.training.plan.rules.budget import plenty, power_of_two
from ding_marl.training.plan.rules.searching import is_hardly_rewarded, must_search

_EPOCHS_FOR_SETS = 3
_MOST_STEPS_FOR_FEW_REWARDS = 300_000  # with a million, the usual settings do as well
_LONGEST_CHASE = 200  # a longer episode would fill a rollout


def ppo_family(planner: Planner, spec: EnvSpec, traits: Traits, kind: Any, with_sets: bool) -> None:
    if _task_changes(planner) and _is_discrete(spec):
        planner.decide(
            "the task keeps changing, so the team must not settle early",
            {"policy.learn.entropy_weight": 0.3},
        )
    if planner["teacher"] is not None:
        _pupil(planner, spec, traits)
    if has_faint_signal(planner, spec, traits):
        _faint_signal(planner, spec)
    if _is_plain_and_rare(planner, spec, traits, with_sets):
        _rare_rewards(planner, spec, traits, kind)
    _updates(planner, spec, traits, kind, with_sets)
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


def few_rewards(planner: Planner, spec: EnvSpec, traits: Traits, kind: Any, with_sets: bool) -> None:
    """For like agents that move smoothly towards a shared reward, which comes seldom in their budget.

    Each choice helps little without the others, so this comes before the rules that it overrides.
    """
    budget = planner["max_env_step"]
    is_special = planner.keeps_networks or planner["constraints"] or _task_changes(planner)
    if kind not in (MAPPO, HAPPO) or is_special:
        return
    is_scarce = budget <= _MOST_STEPS_FOR_FEW_REWARDS and not is_hardly_rewarded(traits)
    is_chase = traits.smooth and traits.length <= _LONGEST_CHASE and _are_alike(spec, traits)
    if not (is_scarce and is_chase and _is_plain_and_rare(planner, spec, traits, with_sets)):
        return
    planner.decide(
        "a few rewards cannot teach what to remember, and a smooth network carries them to like states",
        {"policy.model.use_lstm": False, "policy.model.activation": "tanh"},
    )
    planner.decide(
        "a critic knows little from a few rewards, so returns should reach far",
        {"policy.learn.discount_factor": 0.99, "policy.collect.gae_lambda": 0.95},
    )
    planner.decide(
        "each rollout should hold many rewards, and be learned in small steps",
        {
            "policy.collect.n_sample": power_of_two(budget / 50, 256, 2048),
            "policy.learn.epoch_per_collect": 10,
            "policy.learn.batch_size": 64,
            "policy.learn.learning_rate": 5e-4,
            "policy.learn.entropy_weight": 0.01,
        },
    )
    # The probe has not seen the scale of the state, which only the team's critic reads.
    if traits.one_scale and not (planner.is_set("policy.critic") and planner["policy.critic"] == "team"):
        planner.decide(
            "the observed numbers are on one scale, and scaling each would magnify the small ones",
            {"policy.obs_norm": "pooled"},
        )


def coma(planner: Planner) -> None:
    planner.decide(
        "the budget should hold hundreds of iterations",
        {"policy.collect.n_sample": power_of_two(planner["max_env_step"] / 300, 128, 8192)},
    )
    planner.decide(
        "returns know what a critic of the state cannot see",
        {"policy.learn.advantage_from_return": True, "policy.learn.learning_rate": 3e-3},
    )


def has_faint_signal(planner: Planner, spec: EnvSpec, traits: Traits) -> bool:
    """Whether each actor learns only from its own steps, and from rare rewards that mostly others earned."""
    kind = POLICY_REGISTRY.get(planner["policy.type"])
    is_alone = issubclass(kind, OnPolicy) and not (kind.own_rewards or planner["policy.share_params"])
    return is_alone and traits.payoff == "rare" and spec.agent_num > 2 and planner["teacher"] is None


def _updates(planner: Planner, spec: EnvSpec, traits: Traits, kind: Any, with_sets: bool) -> None:
    budget, far_sighted = planner["max_env_step"], traits.payoff in ("last", "contest")
    planner.decide(
        "long returns are noisy, so they need long traces and large batches"
        if far_sighted
        else "short returns allow short traces and many small iterations",
        {
            "policy.collect.gae_lambda": 0.9 if far_sighted else 0.7,
            "policy.collect.n_sample": power_of_two(budget / (200 if far_sighted else 300), 128, 8192),
        },
    )
    if far_sighted:
        planner.decide("layer norm steadies learning from noisy returns", {"policy.model.norm_type": "LN"})
    if far_sighted and not _is_discrete(spec) and planner["teacher"] is None and not planner["init_from"]:
        planner.decide(
            "only a strong and lasting push shows in a long return",
            {"policy.model.initial_sigma": 1.0, "policy.collect.noise_correlation": 0.5},
        )
    if with_sets:
        planner.decide(
            "with few updates, wide tokens are learned sooner than attention between them",
            {"policy.entities.width": 64, "policy.entities.blocks": 0},
        )
    if kind is HATRPO:  # which takes one step on the whole rollout
        return
    steps = planner["policy.collect.n_sample"] or kind.default_n_sample
    epochs, rate = max(round((3 if far_sighted else 8) / plenty(planner)), 1), 3e-3 if far_sighted else 2e-3
    if not (far_sighted or _is_discrete(spec) or planner.is_set("policy.learn.learning_rate")):
        planner.decide(
            "a small move of a narrow Gaussian is a large change, so only the critics take full steps",
            {"policy.learn.critic_learning_rate": rate},
        )
        rate = round(min(7e-4 * plenty(planner), rate), 5)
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


def _rare_rewards(planner: Planner, spec: EnvSpec, traits: Traits, kind: Any) -> None:
    are_alike = _are_alike(spec, traits)
    if are_alike and must_search(planner, traits) and kind is not MAT:
        planner.decide(
            "random play hardly ever finds a reward, which may take agents that act together",
            {"policy.collect.shared_noise_steps": planner["max_env_step"]},
        )
    if are_alike and must_search(planner, traits) and kind in (MAPPO, HAPPO):
        planner.decide(
            "until rewards come, only a critic's noise moves the actors, and they must not settle on that",
            {"policy.learn.entropy_weight": 0.12},
        )
    if kind.own_rewards:
        planner.decide(
            "own rewards are so clear that a flat network would settle on the first few",
            {"policy.learn.entropy_weight": 0.05, "policy.collect.gae_lambda": 0.5},
        )
    elif are_alike and not planner["constraints"]:
        planner.decide(
            "a critic learns more from a rare reward if it sees it from each agent's side",
            {"policy.critic": "local"},
        )


def _faint_signal(planner: Planner, spec: EnvSpec) -> None:
    values = {
        "policy.collect.gae_lambda": 0.9,
        "policy.collect.n_sample": power_of_two(planner["max_env_step"] / 75, 512, 8192),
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


def _task_changes(planner: Planner) -> bool:
    return bool(planner["env.schedule"]) or planner["env.others"] == "pool"


def _is_plain_and_rare(planner: Planner, spec: EnvSpec, traits: Traits, with_sets: bool) -> bool:
    """Whether flat networks learn discrete actions from rare rewards, with no other help."""
    is_plain = not (with_sets or planner["teacher"] or planner["world_model"] or traits.zero_sum)
    return traits.payoff == "rare" and is_plain and _is_discrete(spec)


def _are_alike(spec: EnvSpec, traits: Traits) -> bool:
    return len(spec.groups) == 1 and spec.agent_num > 1 and not (spec.turn_based or traits.speakers)


def _is_discrete(spec: EnvSpec) -> bool:
    return not any(group.action.continuous for group in spec.groups)
