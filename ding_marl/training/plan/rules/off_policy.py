"""The rules for Q-learning and the actor-critics that replay their steps."""

from ding_marl.envs import EnvSpec
from ding_marl.envs.traits import Traits
from ding_marl.registry import MIXER_REGISTRY, POLICY_REGISTRY
from ding_marl.training.plan.planner import Planner
from ding_marl.training.plan.rules.budget import plenty, scarcity
from ding_marl.training.plan.rules.searching import is_guided, is_hardly_rewarded, must_search

_SHORT_EPISODE, _LONG_EPISODE = 10, 50
_EARLY_EPISODE, _LONG_SEARCH = 100, 200
_FEW_AGENTS = 4
_WITHOUT_A_CLOCK = "vdn", "iql"  # they read no global state
_MOST_REPLAYING = 2.5  # times the usual updates; more gained nothing
_MANY_STEPS = 1_000_000
_LONGER = 3  # usual iterations in one, each of which keeps at least one update


def q_learning(planner: Planner, traits: Traits, with_sets: bool) -> None:
    if must_search(planner, traits):
        _keep_searching(planner, traits)
    explore(planner)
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
    if traits.payoff == "contest" and planner["policy.type"] not in _WITHOUT_A_CLOCK:
        planner.decide(
            "stalling until the time limit wins nothing, but its value could feed on itself",
            {"env.time_limit_is_terminal": True},
        )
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
    steps_an_update = 10 if is_short else 20
    if planner["world_model"] is None:  # which adds updates of its own
        factor = min(factor * scarcity(planner), _MOST_REPLAYING)
        _spare_updates(planner, factor / steps_an_update)
    _replay(planner, factor / steps_an_update)


def _spare_updates(planner: Planner, updates_a_step: float) -> None:
    """In a very large budget. Longer iterations keep the rounding of so few updates small."""
    keys = "policy.collect.n_sample", "policy.learn.update_per_collect"
    excess = planner["max_env_step"] / _MANY_STEPS
    if excess <= 1 or any(map(planner.is_set, (*keys, "policy.collect.n_episode"))):
        return
    steps = _LONGER * POLICY_REGISTRY.get(planner["policy.type"]).default_n_sample
    updates = max(_updates(planner, steps, updates_a_step / excess**0.25), _LONGER)
    planner.decide("with so many steps, updates take most of the time", dict(zip(keys, (steps, updates))))


def _keep_searching(planner: Planner, traits: Traits) -> None:
    budget = planner["max_env_step"]
    if traits.length > _LONG_SEARCH:
        planner.decide(
            "a slight habit traps a team in a long search, so the first rewards are left to chance",
            {"policy.other.eps.warmup": budget // 4, "policy.other.eps.decay": max(2 * budget // 5, 1)},
        )
    planner.decide(
        "random play hardly ever finds a reward, so exploration should last",
        {
            "policy.other.eps.decay": max(budget // 2, 1),
            "policy.other.eps.end": min(0.2, planner["policy.other.eps.start"]),
        },
    )


def _can_pop_art(planner: Planner) -> bool:
    if planner["policy.type"] != "qmix" or not planner["policy.learn.value_norm"]:
        return False
    return hasattr(MIXER_REGISTRY.get(planner["policy.mixer.type"]), "rescale")


def actor_critic(planner: Planner, spec: EnvSpec, traits: Traits) -> None:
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
        planner.decide(
            "the value of a joint choice that was never tried can feed on itself",
            {"policy.learn.value_ceiling": True},
        )
        if not is_guided(planner):
            _keep_trying_choices(planner, traits)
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


def _keep_trying_choices(planner: Planner, traits: Traits) -> None:
    ratio = "policy.learn.target_entropy_ratio"
    if is_hardly_rewarded(traits) and traits.length > _LONG_SEARCH:
        planner.decide(
            "a slight habit traps a team in a long search, and a trace would count its wandering as play",
            {ratio: 0.92, "policy.nstep": 1},
        )
    elif is_hardly_rewarded(traits):
        planner.decide("random play hardly ever finds a reward, so exploration should last", {ratio: 0.8})
    elif traits.payoff == "rare" and not traits.smooth:
        planner.decide("on a grid, a habit that is seldom questioned can go round in circles", {ratio: 0.65})


def explore(planner: Planner) -> None:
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
    steps = planner["policy.collect.n_sample"] or POLICY_REGISTRY.get(planner["policy.type"]).default_n_sample
    values = {"policy.learn.learning_starts": min(planner["max_env_step"] // 10, 1000)}
    if not planner.is_set("policy.collect.n_episode"):
        values["policy.learn.update_per_collect"] = _updates(planner, steps, updates_a_step)
    planner.decide("the fewer the steps, the more often each is replayed", values)


def _updates(planner: Planner, steps: int, updates_a_step: float) -> int:
    """For an iteration of `steps`. `updates_a_step` is for a budget of few steps."""
    return max(round(steps * updates_a_step / plenty(planner)), 1)
