"""Configs in DI-engine's style, and the page that maps other libraries' options to ours."""

import copy
import json
import re

import pytest

import ding_marl
from ding_marl import ConfigError, load_metrics, serial_pipeline
from ding_marl.config.files import merge, nest, parse_overrides, parse_yaml
from ding_marl.config.options import flatten
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.config import load_config
from tests.helpers import ROOT

TASK = {
    "env.env_family": "mpe",
    "env.env_id": "simple_spread_v2",
    "env.n_agent": 2,
    "env.n_landmark": 2,
    "env.max_cycles": 10,
    "env.collector_env_num": 2,
    "env.stop_value": -30,
    "policy.model.agent_num": 2,
    "policy.model.global_obs_shape": 16,
    "policy.collect.env_num": 2,
    "policy.collect.n_sample": 24,
    "policy.learn.batch_size": 6,
    "policy.eval.evaluator.eval_freq": 20,
}
# An episode of 10 steps makes 3 chunks of up to 4.
CHUNKED = {
    "policy.collect.unroll_len": 4,
    "policy.learn.update_per_collect": 3,
    "policy.other.replay_buffer.replay_buffer_size": 90,
}
Q = CHUNKED | {"policy.model.hidden_size_list": [16, 8]}
SOFT = {
    "policy.random_collect_size": 20,
    "policy.learn.update_per_collect": 4,
    "policy.learn.target_theta": 0.02,
    "policy.learn.learning_rate_q": 0.004,
    "policy.learn.learning_rate_policy": 0.002,
    "policy.other.eps.decay": 500,
}
# Our policy: DI-engine's name for it, the rest of its config, and what that must come to.
CASES = {
    "qmix": (
        "qmix",
        Q | {"policy.learn.clip_value": 7},
        """policy.collect.n_sample=80 policy.eval.every_steps=560 policy.learn.batch_size=6
        policy.other.replay_buffer.replay_buffer_size=300 policy.mixer.mixing_embed_dim=8
        policy.learn.grad_clip_value=7 policy.learn.optimizer=rmsprop policy.learn.td_lambda=0
        policy.learn.double_q=false policy.learn.target_update_theta=0.008 policy.other.eps.type=exp""",
    ),
    "vdn": ("qmix", Q | {"policy.model.mixer": False}, "policy.learn.grad_clip_value=100"),
    "wqmix": (
        "wqmix",
        Q | {"policy.learn.wqmix_ow": False, "policy.learn.alpha": 0.7},
        "policy.learn.weighting=central policy.learn.alpha=0.7 policy.learn.double_q=true",
    ),
    "qtran": (
        "qtran",
        Q
        | {"policy.model.embedding_size": 12, "policy.learn.td_weight": 2}
        | {"policy.learn.nopt_min_weight": 0.5},
        """policy.joint_hidden_size_list=[12,12] policy.learn.nopt_weight=0.25 policy.learn.opt_weight=0.005
        policy.learn.grad_clip_value=null policy.learn.double_q=true""",
    ),
    "coma": (
        "coma",
        CHUNKED
        | {"policy.model.actor_hidden_size_list": [8], "policy.other.replay_buffer.replay_buffer_size": 12}
        | {"policy.model.obs_shape.agent_state": 12, "policy.other.eps.start": 0.3},
        """policy.collect.n_sample=40 policy.learn.batch_size=20 policy.learn.update_per_collect=3
        policy.eval.every_steps=280 policy.model.critic_hidden_size_list=[8,8]
        policy.model.critic_local_hidden_size_list=[8,8]""",
    ),
    "mappo": (
        "ppo",
        {"policy.learn.epoch_per_collect": 2, "policy.collect.discount_factor": 0.9}
        | {"policy.learn.ignore_done": True, "policy.learn.value_weight": 0.3},
        """policy.collect.n_sample=24 policy.eval.every_steps=72 policy.learn.discount_factor=0.9
        env.time_limit_is_terminal=false policy.model.use_lstm=false policy.collect.gae_lambda=0.95
        policy.model.actor_head_hidden_size=256 policy.learn.entropy_weight=0""",
    ),
    "happo": (
        "happo",
        {"policy.learn.epoch_per_collect": 1, "policy.model.use_lstm": True, "policy.collect.unroll_len": 4},
        """policy.collect.n_sample=80 policy.learn.batch_size=20 policy.eval.every_steps=240
        policy.critic=per_agent policy.model.res_link=false env.time_limit_is_terminal=true""",
    ),
    "maddpg": (
        "ddpg",
        SOFT
        | {"env.continuous_actions": True, "env.act_scale": True, "policy.learn.learning_rate_critic": 0.03},
        """env.kwargs.continuous_actions=true policy.learn.learning_starts=20 policy.eval.every_steps=120
        policy.learn.learning_rate=0.001 policy.learn.critic_learning_rate=0.03 policy.collect.noise_sigma=0.1
        policy.learn.target_update_theta=0.02 policy.other.replay_buffer.replay_buffer_size=100000""",
    ),
    "masac": (
        "discrete_sac",
        SOFT | {"policy.model.actor_head_hidden_size": 8, "policy.priority": True},
        """policy.learn.learning_rate=0.002 policy.learn.critic_learning_rate=0.004
        policy.model.hidden_size_list=[8,8] policy.learn.target_entropy=-5
        policy.other.replay_buffer.type=prioritized""",
    ),
}


def pair(name, changes=None):
    kind, keys, _ = CASES[name]
    main = {"exp_name": "theirs"}
    for key, value in (TASK | keys | (changes or {})).items():
        main = merge(main, nest(key, value))
    env = {"type": "petting_zoo", "import_names": ["dizoo.not.installed"]}
    return main, {"env": env, "env_manager": {"type": "subprocess"}, "policy": {"type": kind}}


def keys_of(config):
    return dict(flatten(config.as_dict()))


@pytest.mark.parametrize("name", CASES)
def test_units_names_and_defaults_are_translated(name):
    common = f"policy.type={name} env.kwargs.N=2 env.kwargs.max_cycles=10 env.stop_value=-5"
    expected = dict(flatten(parse_overrides(f"{common} env_manager.type=base {CASES[name][2]}".split())))
    ours = keys_of(load_config(pair(name)))
    assert {key: ours[key] for key in expected} == expected


@pytest.mark.parametrize("name", CASES)
def test_every_key_is_kept_as_it_is_or_printed(name, capsys):
    theirs = pair(name)
    ours, printed = keys_of(load_config(theirs)), capsys.readouterr().err
    changed = [key for key, value in flatten(merge(*theirs)) if ours.get(key, "absent") != value]
    accounts = " ".join(re.findall(r"^  (?:renamed|reinterpreted|ignored) (.*)", printed, re.MULTILINE))
    assert len(changed) > 10
    assert [key for key in changed if not re.search(rf" {key}[=,:]", accounts)] == []
    assert "reward scale: DI-engine's return is twice the one here, minus 20" in printed


@pytest.mark.parametrize("name", CASES)
def test_a_translated_pair_trains(name, tmp_path):
    theirs = pair(name, {"env.stop_value": 0, "threads": 1, "policy.fused": False})
    before = copy.deepcopy(theirs)
    ding_marl.serial_pipeline_onpolicy(theirs, seed=1, max_train_iter=3, out_dir=tmp_path)
    assert 3 <= json.loads((tmp_path / "summary.json").read_text())["train_iter"] < 10
    assert theirs == before


def test_a_setting_that_is_added_is_printed_and_the_file_can_undo_it(capsys):
    key = "policy.model.critic_local_hidden_size_list"
    load_config(pair("coma"))
    assert re.search(rf"added +{key}=\[8, 8\]: ", capsys.readouterr().err)
    assert keys_of(load_config(pair("coma", {key: []})))[key] == []
    assert key not in capsys.readouterr().err


def test_the_alias_is_the_same_function():
    from ding_marl.entry import serial_pipeline_onpolicy

    assert serial_pipeline_onpolicy is ding_marl.serial_pipeline_onpolicy is serial_pipeline


def test_a_file_prints_as_a_config_of_ours_and_overrides_use_our_keys(cli, tmp_path):
    main, create = pair("qmix")
    (tmp_path / "theirs.py").write_text(
        f"main_config = {main}\ncreate_config = {create}\nif __name__ == '__main__':\n    import ding\n"
    )
    result = cli("config", "theirs.py", "policy.collect.n_sample=50", "env.kwargs.N=4")
    ours = parse_yaml(result.out)
    assert (ours["policy"]["collect"]["n_sample"], ours["env"]["kwargs"]["N"]) == (50, 4)
    assert "policy.collect.n_sample=24 -> 80" in result.err
    (tmp_path / "ours.yaml").write_text(result.out)
    assert cli("config", "ours.yaml") == (0, result.out, "")
    assert "'env.n_agent'" in cli("config", "theirs.py", "env.n_agent=4").err.splitlines()[-1]


@pytest.mark.parametrize(
    ("changes", "key", "expected"),
    [
        # Two copies share 12 chunks, so an episode is cut at 6 steps: chunks of 4, 2 and 4.
        ({"policy.collect.n_sample": 12}, "policy.collect.n_sample", 40),
        # Cut at 5: chunks of 4, 1, 4 and 1.
        ({"policy.collect.n_sample": 10}, "policy.collect.n_sample", 25),
        ({"policy.collect.n_sample": None, "policy.collect.n_episode": 5}, "policy.eval.every_steps", 350),
        ({"policy.learn.td_lambda": 0.6}, "policy.learn.td_lambda", 0.6),
        ({"max_env_step": 500}, "max_env_step", 500),
    ],
)
def test_other_ways_to_collect_and_keys_of_ours(changes, key, expected):
    assert keys_of(load_config(pair("qmix", changes)))[key] == expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"policy.learn.learning_rat": 0.1}, "Unknown or unused key 'policy.learn.learning_rat'"),
        ({"world_model.type": "dreamer"}, "Unknown world_model 'dreamer'. Choose from: ensemble"),
        ({"policy.learn.grad_clip_value": 1}, "'policy.learn.clip_value' and 'policy.learn.grad_clip_value'"),
        ({"policy.collect.n_sample": "many"}, "policy.collect.n_sample: Expected a positive number"),
        ({"policy.collect.unroll_len": 0}, "policy.collect.unroll_len: Expected a positive number"),
        ({"policy.model.hidden_size_list": 8}, "hidden_size_list: Expected a list"),
        ({"env.env_id": "pistonball_v6"}, "only those for simple_spread"),
    ],
)
def test_what_cannot_be_placed_is_refused(changes, words):
    with pytest.raises(ConfigError, match=words):
        load_config(pair("qmix", changes))


def test_a_policy_that_is_not_translated_is_refused():
    main, create = pair("qmix")
    with pytest.raises(ConfigError, match="'collaq' is not translated"):
        load_config((main, create | {"policy": {"type": "collaq"}}))


@pytest.mark.parametrize("key", ["env.n_agent", "policy.eval.evaluator.eval_freq", "policy.learn.clip_value"])
def test_our_own_configs_take_none_of_these_keys(key):
    with pytest.raises(ConfigError, match=f"Unknown or unused key '{key}'"):
        load_config(merge({"env": {"env_id": "mpe/simple_spread"}, "policy": {"type": "qmix"}}, nest(key, 3)))


def test_every_key_of_ours_on_the_page_exists():
    choices = [{"policy": {"type": name}} for name in POLICY_REGISTRY.names() if name != "bc"]
    choices += [
        parse_overrides(["policy.type=qmix", word])
        for word in (
            "reward_model.type=icm",
            "env_manager.type=subprocess",
            "policy.other.exploration.type=soft_q",
            "policy.other.replay_buffer.type=prioritized",
        )
    ]
    real = {key for values in choices for key in keys_of(load_config(values))}
    page = (ROOT / "docs" / "switching.md").read_text(encoding="utf-8")
    # Ours are in each table's second column, its notes, and the prose.
    rows = [line.split("|")[2] for line in page.splitlines() if line.startswith("| `")]
    named = {word for row in rows for word in re.findall(r"`([a-z_.]+)(?:=[^`]*)?`", row)}
    prose = "\n".join(line.split("|", 2)[-1] for line in page.splitlines())
    named |= set(re.findall(r"[` ]((?:env|policy|collector|log|reward_model)\.[a-z_.]*[a-z])", prose))
    assert len(named) > 50
    assert {key for key in named if key not in real and not key.startswith("env.kwargs.")} == set()


def test_rllibs_defaults_find_the_two_step_games_optimum(tmp_path):
    overrides = parse_overrides(["log.quiet=true", "policy.eval.every_steps=500", "max_env_step=4000"])
    serial_pipeline(load_config("two_step_qmix_rllib", overrides).as_dict(), out_dir=tmp_path)
    returns = [row["eval/mean_return"] for row in load_metrics(tmp_path) if "eval/mean_return" in row]
    assert 7 in returns  # the safe game comes first, even if the untrained team earned 8 by luck
    assert returns[-2:] == [8, 8]
