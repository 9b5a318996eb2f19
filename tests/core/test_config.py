import pytest
from easydict import EasyDict

from ding_marl import ConfigError
from ding_marl.config.files import parse_overrides, parse_yaml
from ding_marl.registry import CONFIG_REGISTRY, POLICY_REGISTRY
from ding_marl.training.config import load_config


def test_the_callers_config_is_not_changed():
    main, create = (
        EasyDict(env=dict(env_id="my.py:make", kwargs=dict(items=3))),
        EasyDict(policy=dict(type="qmix")),
    )
    config = load_config((main, create), {"seed": 4})
    assert (config.seed, config.env.kwargs) == (4, {"items": 3})
    assert (list(main), main.env.env_id) == (["env"], "my.py:make")


def test_overrides_are_typed():
    words = [
        "a.b=1e-3",
        "a.c=[1, 2]",
        "d=False",
        "e=None",
        "f=x.py:make",
        "g=a=b",
        "h=2026-01-02",
        "i=no",
        "j=",
        "k={x: 1}",
    ]
    expected = dict(
        a=dict(b=0.001, c=[1, 2]),
        d=False,
        e=None,
        f="x.py:make",
        g="a=b",
        h="2026-01-02",
        i="no",
        j="",
        k=dict(x=1),
    )
    assert parse_overrides(words) == expected


@pytest.mark.parametrize("name", CONFIG_REGISTRY.names())
def test_a_zoo_config_loads_by_name_by_path_and_as_printed(cli, name):
    config = load_config(name)
    assert config.exp_name == name
    assert load_config(CONFIG_REGISTRY.get(name)) == config
    assert load_config(parse_yaml(cli("config", name).out)) == config


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        # Case R8: keys that look right, but that nothing would read.
        (
            "spread_qmix policy.learn.learning_rat=0.1",
            ["'policy.learn.learning_rat'", "'policy.learn.learning_rate'"],
        ),
        ("spread_qmix policy.learning_rate=0.1", ["'policy.learning_rate'", "'policy.learn.learning_rate'"]),
        ("spread_qmix discount_factor=0.1", ["'policy.learn.discount_factor'"]),
        ("spread_mappo policy.other.eps.start=0.5", ["'policy.other.eps.start'", "nearest"]),
        ("spread_mappo policy.learn.update_per_collect=3", ["'policy.learn.epoch_per_collect'"]),
        ("two_step_vdn policy.mixer.type=qmix", ["'policy.mixer.type'"]),
        ("spread_mappo policy.model.lstm_type=lstm", ["'lstm_type' is set but unused", "use_lstm"]),
        ("spread_qmix policy.other.exploration.type=soft_q", ["'eps' is set but unused"]),
        ("spread_qmix policy.other.replay_buffer.alpha=0.5", ["'policy.other.replay_buffer.alpha'"]),
        ("spread_qmix env_manager.worker_num=2", ["'env_manager.worker_num'"]),
        ("spread_qmix policy.collect.n_episode=2", ["n_sample and n_episode"]),
        ("spread_mappo policy.model.actor_head_hidden_size=9", ["actor_head_layer_num is 0"]),
        ("spread_mappo policy.model.sigma_type=happo", ["'sigma_type' is set but unused"]),
        ("spread_mappo policy.model.initial_sigma=1", ["'initial_sigma' is set but unused", "continuous"]),
        ("halfcheetah_2x3_happo policy.model.initial_sigma=1", ["unused, because sigma_type is happo"]),
        (
            "spread_mappo policy.collect.shared_noise_steps=9 env.kwargs.continuous_actions=true",
            ["'shared_noise_steps' is set but unused"],
        ),
        ("spread_mappo policy.collect.noise_correlation=0.5", ["'noise_correlation' is set but unused"]),
        # Values.
        ("spread_qmix policy.learn.discount_factor=1.5", ["policy.learn.discount_factor", "1.5"]),
        ("spread_qmix policy.learn.learning_rate=.nan", ["policy.learn.learning_rate", "finite"]),
        ("spread_qmix policy.learn.batch_size=true", ["policy.learn.batch_size", "number"]),
        ("spread_qmix policy.learn=3", ["policy.learn", "section"]),
        ("spread_qmix --seed -1", ["seed", "-1"]),
        ("spread_qmix --max-env-step lots", ["max_env_step", "lots"]),
        ("spread_happo policy.share_params=true", ["cannot share", "mappo"]),
        ("spread_qmix reward_model.type=icm reward_model.beta=1.5", ["reward_model.beta", "1.5"]),
        ("spread_qmix reward_model.type=icm reward_model.weight=-1", ["reward_model.weight", "-1"]),
        ("spread_qmix seed", ["KEY=VALUE"]),
        # Names.
        ("spred_qmix", ["'spread_qmix'"]),
        ("missing.yaml", ["no config file"]),
        ("spread_qmix policy.type=qmx", ["'qmix'", "happo"]),
        ("spread_qmix policy.mixer.type=qplx", ["mixer 'qplx'", "vdn"]),
        ("spread_qmix reward_model.type=icn", ["reward_model 'icn'", "icm, rnd"]),
        ("spread_qmix env.env_id=mpe/spread", ["'simple_spread'"]),
        ("spread_qmix import_names=[no_such_module]", ["no_such_module"]),
        ("--env no_such_module:make --policy qmix", ["no_such_module", "installed"]),
        ("--policy qmix", ["--env"]),
        # Against the environment and the machine.
        ("spread_qmix policy.model.obs_shape=20", ["obs_shape is 20", "18"]),
        ("spread_happo policy.model.agent_num=4", ["agent_num is 4", "3"]),
        ("spread_qmix env.kwargs.M=3", ["'M'"]),
        ("--env Pendulum-v1 --policy qmix", ["continuous", "happo", "env.action_bins"]),
        ("--env CartPole-v1 --policy qmix policy.model.type=havac", ["q_agent"]),
        # Case R1.
        (
            "spread_qmix policy.other.replay_buffer.replay_buffer_size=1e12",
            ["1,000,000,000,000 steps", "bytes", "replay_buffer_size"],
        ),
    ],
)
def test_a_mistake_exits_2_in_a_few_lines_and_leaves_no_run(cli, tmp_path, words, expected):
    result = cli("train", *words.split())
    assert (result.status, result.out) == (2, "")
    assert all(phrase in result.err for phrase in expected), result.err
    assert len(result.err.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "seed: [1\n", "line 1"),
        ("a.yaml", "", "holds nothing"),
        ("a.yaml", "seed: !!python/object/apply:os.getcwd []", "python/object"),
        ("a.toml", "seed = ", "Could not read"),
        ("a.py", "config = {}", "main_config"),
        ("a.py", "\n1 / 0", "line 2"),
        ("a.ini", "", "format"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=words) as caught:
        load_config(tmp_path / name)
    assert name in str(caught.value)


def test_a_registry_name_cannot_be_taken_over():
    with pytest.raises(ConfigError, match="taken"):
        POLICY_REGISTRY.register("qmix")(dict)
