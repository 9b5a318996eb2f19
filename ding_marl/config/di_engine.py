"""DI-engine's configs for simple_spread, translated into ours. The facts are those of DI-engine 0.5.3.

A key that no rule here takes stays as it is, so validation either reads it or refuses it by name.
"""

import fnmatch
import math
from collections.abc import Callable, Mapping
from typing import Any

from ding_marl.config.translation import Translation
from ding_marl.errors import ConfigError, notice

LEARN, COLLECT, MODEL = "policy.learn.", "policy.collect.", "policy.model."
EPS, REPLAY = "policy.other.eps.", "policy.other.replay_buffer."
_UNREAD = "DI-engine does not read it either"


def is_di_engine(values: Mapping[str, Any]) -> bool:
    """Told by keys that none of our configs can have."""
    env = values.get("env")
    return isinstance(env, Mapping) and ("env_family" in env or ("import_names" in env and "type" in env))


def translate(values: Mapping[str, Any]) -> dict[str, Any]:
    """Our config for DI-engine's `main_config` and `create_config`, merged. Prints what it changed."""
    t = Translation(values)
    task, kind = str(t.stated.get("env.env_id")), str(t.stated.get("policy.type")).lower()
    if not task.lower().startswith("simple_spread"):
        raise ConfigError(
            "env.env_family or env.import_names marks this as a DI-engine config, and only those for "
            "simple_spread are translated. For another task, name it in env.env_id, put its arguments in "
            "env.kwargs and import_names at the top level, and give sizes in steps (see docs/switching.md)."
        )
    if kind not in _POLICIES:
        raise ConfigError(
            f"DI-engine's policy '{kind}' is not translated. These are: {', '.join(_POLICIES)}."
        )
    _environment(t)
    _POLICIES[kind](t, kind)
    _everywhere(t)
    native = {"plan": False} | t.result()  # its unset keys mean DI-engine's defaults
    report = t.report(
        f"The reward scale: DI-engine's return is twice the one here, minus {_agent_steps(t)}.",
        "Observations and values are standardised, unless obs_norm and value_norm are false.",
        "A run ends at max_env_step, a million unless you set it.",
    )
    notice(f"This is a DI-engine config. `ding-marl config` prints its translation.\n{report}")
    return native


def _episode_steps(t: Translation) -> int:
    return t.number("env.max_cycles", 25)


def _agent_steps(t: Translation) -> int:
    """DI-engine's agents each pay 1 a step for touching themselves."""
    return t.number("env.n_agent") * _episode_steps(t)


def _environment(t: Translation) -> None:
    t.move("env.env_id", value="mpe/simple_spread", why="the zoo's compiled task, with mpe2's rewards")
    t.move("env.n_agent", "env.kwargs.N")
    t.move("env.max_cycles", "env.kwargs.max_cycles")
    t.move("env.continuous_actions", "env.kwargs.continuous_actions")
    t.move("env.n_evaluator_episode", default=4)
    if t.stated.get("env.stop_value") is not None:
        rescaled = (t.number("env.stop_value", positive=False) + _agent_steps(t)) / 2
        t.move("env.stop_value", value=rescaled, why="the same play on this reward scale")
    ends = not t.stated.get(LEARN + "ignore_done", False)
    t.move(LEARN + "ignore_done", "env.time_limit_is_terminal", value=ends, why="episodes end only by time")
    if str(t.stated.get("env_manager.type")).lower() != "base":
        t.move("env_manager.type", value="base", why="the compiled task steps all its copies in one call")
    t.ignore("env.env_id names the task", "env.type", "env.import_names", "env.env_family")
    t.ignore("there is a landmark for each agent, in DI-engine too", "env.n_landmark")
    t.ignore("actions are always scaled to their bounds", "env.act_scale")
    t.ignore(
        "agents see their observations, and critics and mixers all of them",
        *("env.agent_obs_only", "env.agent_specific_global_state"),
    )


def _everywhere(t: Translation) -> None:
    t.assume(MODEL, agent_id=False)
    t.ignore(
        "sizes and kinds come from the environment",
        *("policy.agent_num", "policy.action_space", "policy.multi_agent"),
        *(MODEL + name for name in ("agent_num", "*_shape", "*_shape.*", "action_space")),
    )
    t.ignore("env.collector_env_num and env.evaluator_env_num decide", "policy.*.env_num")
    t.ignore("policy.type decides", "policy.on_policy", "policy.transition_with_policy_data")
    t.ignore("a run uses one device", "policy.multi_gpu", LEARN + "multi_gpu", "policy.bp_update_sync")
    t.ignore("the Q networks have no dueling head", MODEL + "dueling")
    t.ignore(
        "this policy's samples are uniform, in DI-engine too", "policy.priority", "policy.priority_IS_weight"
    )
    t.ignore("a replay drops steps only when it is full", REPLAY + "max_*use", REPLAY + "max_staleness")
    t.ignore(
        "they set up DI-engine's own workers and logs",
        *("env.manager.*", "env.replay_path", LEARN + "learner.*", LEARN + "resume_training"),
        *(COLLECT + "collector.*", "policy.eval.evaluator.*", "policy.other.commander.*"),
    )


def _sampling(t: Translation, unroll_len: int, kept: float = math.inf) -> tuple[float, float]:
    """Places the size of an iteration. Gives the steps in one of DI-engine's samples, and in an iteration.

    `kept` is how many of an iteration's samples DI-engine can learn from.
    """
    length, episode = t.number(COLLECT + "unroll_len", unroll_len), _episode_steps(t)
    if t.stated.get(COLLECT + "n_episode") is not None:
        if t.stated.get("collector.type") == "episode":
            t.ignore("policy.collect.n_episode decides", "collector.type", "collector.get_train_sample")
        return episode / math.ceil(episode / length), t.number(COLLECT + "n_episode") * episode
    count = t.number(COLLECT + "n_sample")
    # Its collector cuts an episode into pieces, and a piece into chunks. A short last chunk counts as one.
    piece = max(length, math.ceil(count / t.number("env.collector_env_num")))
    pieces, rest = divmod(episode, piece)
    sample = episode / (pieces * math.ceil(piece / length) + math.ceil(rest / length))
    if count > kept:
        why = f"DI-engine learns from only the last {kept} chunks, so no more are collected"
        t.move(COLLECT + "n_sample", value=round(kept * sample), why=why)
    else:
        _in_steps(t, COLLECT + "n_sample", count, sample)
    return sample, min(count, kept) * sample


def _in_steps(t: Translation, key: str, default: float, sample: float, to: str | None = None) -> None:
    why = f"it counts chunks, of {sample:.3g} steps on average" if sample != 1 else ""
    t.move(key, to, value=round(t.number(key, default) * sample), why=why)


def _evaluation(t: Translation, steps: float, updates: float) -> None:
    """DI-engine evaluates before the first iteration that begins `eval_freq` updates after the last time."""
    key = "policy.eval.evaluator.eval_freq"
    every = round(math.ceil(t.number(key, 1000) / updates) * steps)
    t.move(key, "policy.eval.every_steps", value=every, why=f"it counts updates, {updates} an iteration")


def _replayed(t: Translation, unroll_len: int, updates: int, capacity: int, warm_up: int) -> None:
    sample, steps = _sampling(t, unroll_len)
    t.assume(LEARN, update_per_collect=updates)
    _evaluation(t, steps, t.number(LEARN + "update_per_collect", updates))
    _in_steps(t, REPLAY + "replay_buffer_size", capacity, sample)
    if t.stated.get("policy.random_collect_size", warm_up) == 0:
        t.move("policy.random_collect_size", LEARN + "learning_starts", 0)
    else:
        _in_steps(t, "policy.random_collect_size", warm_up, sample, LEARN + "learning_starts")


def _widths(t: Translation, key: str) -> Any:
    widths = t.stated.get(key)
    if not isinstance(widths, list | tuple) or not widths:
        raise ConfigError(f"{key}: Expected a list of widths, got {widths!r}.")
    return widths


def _q_family(t: Translation, kind: str) -> None:
    _replayed(t, unroll_len=10, updates=20, capacity=5000, warm_up=0)
    t.assume(COLLECT, unroll_len=10)
    t.assume(REPLAY, burn_in=0)
    t.assume(EPS, type="exp", start=1.0, end=0.05, decay=50_000)
    t.assume(MODEL, res_link=False)
    t.assume(LEARN, optimizer="rmsprop", learning_rate=5e-4, batch_size=32, td_lambda=0.0)
    t.assume(LEARN, target_update_theta=0.008, double_q=kind != "qmix")
    if kind == "qtran":
        t.assume(LEARN, grad_clip_value=None)
        t.ignore(_UNREAD, LEARN + "clip_value")
        weight = t.number(LEARN + "td_weight", 1)
        t.ignore("the other two weights are relative to it", LEARN + "td_weight")
        for key, to, default in (
            ("opt_weight", "opt_weight", 0.01),
            ("nopt_min_weight", "nopt_weight", 1e-4),
        ):
            why = "divided by td_weight" if weight != 1 else ""
            t.move(LEARN + key, LEARN + to, value=t.number(LEARN + key, default) / weight, why=why)
        widths = [t.number(MODEL + "embedding_size")] * 2
        t.move(MODEL + "embedding_size", "policy.joint_hidden_size_list", value=widths)
        return
    t.move(LEARN + "clip_value", LEARN + "grad_clip_value", 100)
    if kind == "qmix" and not t.stated.get(MODEL + "mixer", True):
        t.move("policy.type", value="vdn", why="policy.model.mixer is false")
    else:
        t.assume("policy.mixer.", mixing_embed_dim=_widths(t, MODEL + "hidden_size_list")[-1])
    t.ignore("policy.type decides", MODEL + "mixer")
    if kind == "wqmix":
        weighting = "optimistic" if t.stated.get(LEARN + "wqmix_ow", True) else "central"
        t.move(LEARN + "wqmix_ow", LEARN + "weighting", value=weighting)
        t.assume("policy.", joint_hidden_size_list=[256, 256, 256])
        why = "it takes effect here, though DI-engine's wqmix has no target network"
        t.move(LEARN + "target_update_theta", default=0.008, why=why)
        t.ignore(_UNREAD, LEARN + "w")


def _coma(t: Translation, kind: str) -> None:
    sample, steps = _sampling(t, 20, kept=t.number(REPLAY + "replay_buffer_size", 4096))
    _evaluation(t, steps, t.number(LEARN + "update_per_collect", 20))
    _in_steps(t, LEARN + "batch_size", 32, sample)
    t.assume(COLLECT, unroll_len=20)
    t.assume(LEARN, update_per_collect=20, learning_rate=5e-4, target_update_theta=0.001, td_lambda=0.8)
    t.assume(LEARN, grad_clip_value=None)
    why = "with value_norm, it is weighed against advantages in deviations of the return"
    t.move(LEARN + "entropy_weight", default=0.01, why=why)
    width = _widths(t, MODEL + "actor_hidden_size_list")[-1]
    t.assume(MODEL, lstm_type="lstm", res_link=False, critic_hidden_size_list=[width, width])
    why = "without it, so few updates teach the actors nothing"
    t.add(MODEL + "critic_local_hidden_size_list", [width, width], why)
    t.ignore("COMA here learns from each rollout as it comes", REPLAY + "*")
    t.ignore("the agents explore by sampling their policies", EPS + "*")
    t.ignore("actors and critic have an optimiser each", LEARN + "value_weight", LEARN + "policy_weight")


def _ppo_family(t: Translation, kind: str) -> None:
    sample, steps = _sampling(t, 1)
    minibatches = math.ceil(round(steps / sample) / t.number(LEARN + "batch_size", 64))
    turns = t.number("env.n_agent") if kind == "happo" else 1
    _evaluation(t, steps, turns * t.number(LEARN + "epoch_per_collect", 10) * minibatches)
    _in_steps(t, LEARN + "batch_size", 64, sample)
    t.move(COLLECT + "discount_factor", LEARN + "discount_factor")
    t.assume(COLLECT, unroll_len=1, gae_lambda=0.95)
    t.assume(LEARN, epoch_per_collect=10, learning_rate=3e-4, entropy_weight=0.0, grad_clip_value=0.5)
    t.assume(LEARN, value_clip=t.number(LEARN + "clip_ratio", 0.2))
    t.assume(MODEL, use_lstm=False, actor_head_layer_num=2, critic_head_layer_num=1)
    if kind == "ppo":
        t.move("policy.type", value="mappo")
        width = t.number(MODEL + "actor_head_hidden_size", 256)
        t.assume(
            MODEL, encoder_hidden_size_list=[width], actor_head_hidden_size=width, critic_head_hidden_size=512
        )
    else:
        t.assume("policy.", critic="per_agent")
        t.assume(MODEL, encoder_hidden_size_list=[128, 128, 64])
        if t.stated.get(MODEL + "use_lstm"):
            t.assume(MODEL, res_link=False)
        if t.stated.get("env.continuous_actions"):
            t.assume(MODEL, sigma_type="happo")
    t.ignore("actors and critic have an optimiser each", LEARN + "value_weight")
    t.ignore("weights always start orthogonal", LEARN + "ppo_param_init")
    t.ignore("gradients are always clipped by their norm", LEARN + "grad_clip_type")
    t.ignore("advantages are computed once for a rollout", "policy.recompute_adv", "policy.nstep_return")
    t.ignore("policy.learn.anneal=true lowers the rate", LEARN + "lr_scheduler", LEARN + "lr_scheduler.*")


def _central_q(t: Translation, kind: str) -> None:
    actor, critic = (
        [t.number(f"{MODEL}{role}_head_hidden_size", 64)]
        * (1 + int(t.number(f"{MODEL}{role}_head_layer_num", 1, positive=False)))
        for role in ("actor", "critic")
    )
    for key in ("actor_head_hidden_size", "actor_head_layer_num"):
        if MODEL + key in t.stated or not fnmatch.filter(t.stated, MODEL + "actor_head_*"):
            t.move(MODEL + key, MODEL + "hidden_size_list", value=actor)
    t.move(LEARN + "target_theta", LEARN + "target_update_theta", 0.005)
    t.assume(LEARN, batch_size=256, grad_clip_value=None)
    t.ignore("nothing here is recurrent", COLLECT + "unroll_len")
    t.move(
        "policy.priority",
        REPLAY + "type",
        value="prioritized" if t.stated.get("policy.priority") else "uniform",
    )
    t.ignore("a prioritized replay always weights its samples", "policy.priority_IS_weight")
    if kind == "ddpg":
        t.move("policy.type", value="maddpg")
        _replayed(t, unroll_len=1, updates=1, capacity=100_000, warm_up=25_000)
        t.move(LEARN + "learning_rate_actor", LEARN + "learning_rate", 1e-3)
        t.move(LEARN + "learning_rate_critic", LEARN + "critic_learning_rate", 1e-3)
        t.move(MODEL + "critic_head_layer_num", value=len(critic), why="here it counts the first layer too")
        t.assume(MODEL, critic_encoder_hidden_size_list=[])
        t.assume(COLLECT, noise_sigma=0.1)
        t.ignore(_UNREAD, EPS + "*", LEARN + "learning_rate_q", LEARN + "learning_rate_policy")
        if not t.stated.get(LEARN + "noise"):
            t.ignore("the targets' actions have no noise", LEARN + "noise", LEARN + "noise_*")
        t.ignore("policy.learn.noise_sigma decides", LEARN + "noise")
        return
    t.move("policy.type", value="masac")
    _replayed(t, unroll_len=1, updates=1, capacity=1_000_000, warm_up=10_000)
    t.move(LEARN + "learning_rate_policy", LEARN + "learning_rate", 3e-4)
    t.move(LEARN + "learning_rate_q", LEARN + "critic_learning_rate", 3e-4)
    t.move(LEARN + "alpha", default=0.2, why="with value_norm, it is in deviations of the reward")
    t.assume(MODEL, critic_encoder_hidden_size_list=critic[:1])
    if t.stated.get(LEARN + "auto_alpha", True):
        t.assume(LEARN, learning_rate_alpha=3e-4)
        if t.stated.get(LEARN + "target_entropy") is None:
            t.move(LEARN + "target_entropy", value=-5, why="DI-engine takes minus the number of actions")
    else:
        t.ignore("auto_alpha is false", LEARN + "learning_rate_alpha", LEARN + "target_entropy")
    t.ignore("the agents explore by sampling their policies", EPS + "*")
    t.ignore("the temperature is always learned as a logarithm", LEARN + "log_space")
    t.ignore(_UNREAD, LEARN + "init_w")


_POLICIES: dict[str, Callable[[Translation, str], None]] = {
    **dict.fromkeys(("qmix", "wqmix", "qtran"), _q_family),
    "coma": _coma,
    **dict.fromkeys(("ppo", "happo"), _ppo_family),
    **dict.fromkeys(("ddpg", "discrete_sac"), _central_q),
}
