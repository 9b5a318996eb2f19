"""Each symptom is named in a run that has it, during the run and afterwards, and a healthy run is quiet."""

import numpy as np
import pytest
from scipy import stats

from ding_marl import evaluate, load_actor, serial_pipeline
from ding_marl.runs.diagnosis import find_symptoms
from ding_marl.studies.report.reading import read_run
from tests import tasks
from tests.helpers import ROOT, config, planned

CONFIG = {"max_env_step": 10_000, "policy": {"type": "mappo", "learn": {"discount_factor": 0.9}}}
RANDOM = {"mean_return": 0.0, "standard_error": 0.1, "episodes": 20}
RISING = np.minimum(np.arange(100) / 4, 10)
FLAT = np.zeros(100)


def names(returns, random=RANDOM, ended=True, **others):
    noise = np.random.default_rng(0).normal(0, 0.2, len(returns))
    usual = {"train/reward_min": -1.0, "train/reward_max": 2.0}
    rows = [
        {"env_step": 100 * (row + 1), "train/mean_return": value + noise[row]}
        | usual
        | {name: float(np.broadcast_to(series, len(returns))[row]) for name, series in others.items()}
        for row, value in enumerate(returns)
    ]
    return [symptom.name for symptom in find_symptoms(rows, CONFIG, random, ended)]


@pytest.mark.parametrize(
    ("returns", "others", "expected"),
    [
        (RISING, dict(entropy=0.01, explained_variance=0, approx_kl=0.1, value_mean=19), []),
        (FLAT, {}, ["no better than random"]),
        (FLAT, dict(entropy=0.01), ["no better than random", "entropy collapsed"]),
        (FLAT, dict(entropy=np.linspace(1.4, -5, 100)), ["no better than random", "entropy collapsed"]),
        (FLAT, dict(entropy=np.linspace(0.6, -3, 100), alpha=0.1), ["no better than random"]),
        (FLAT, dict(explained_variance=0.01), ["no better than random", "the critic explains nothing"]),
        (np.r_[RISING[:80], np.full(20, 3)], {}, ["late collapse"]),
        (np.r_[RISING[:80], np.full(20, 7)], {}, []),
        (RISING, dict(q_taken_mean=24), ["values exploding"]),  # rewards of -1 to 2 allow -10 to 20
        (RISING, dict(q_taken_mean=-14), ["values exploding"]),
        (RISING, dict(approx_kl=0.3), ["steps far too large"]),
        (RISING, dict(approx_kl=np.r_[5, FLAT[1:]]), ["steps far too large"]),
    ],
)
def test_symptoms_in_made_up_metrics(returns, others, expected):
    assert names(returns, **others) == expected


@pytest.mark.parametrize(
    ("greedy", "expected"), [([0, 1, -1, 0], ["greedy play is stuck"]), ([9, 8, 9, 7], [])]
)
def test_a_team_that_trains_well_is_also_judged_as_it_will_play(greedy, expected):
    rows = [
        {"env_step": 100 * (row + 1), "train/mean_return": value, "eval/returns": greedy}
        for row, value in enumerate(RISING)
    ]
    assert [symptom.name for symptom in find_symptoms(rows, CONFIG, RANDOM, True)] == expected


@pytest.mark.parametrize(
    ("greedy", "steps", "expected"),
    [
        ([0, 4, 0, 1, 3, 0], 10_000, ["greedy play is stuck"]),
        ([0, 4, 0, 1, 3, 0], 6_000, []),
        ([0, 4, 0, 1, 5, 0], 10_000, []),
        ([0, 4, 0, 1], 10_000, []),
    ],
    ids=["behind", "early", "ahead", "too_few"],
)
def test_greedy_play_with_no_lead_is_named_though_its_gap_to_training_is_unsure(greedy, steps, expected):
    random = {"mean_return": 1.5, "standard_error": 0.2, "episodes": 6, "returns": [1, 3, 0, 1, 4, 0]}
    rows = [
        {"env_step": step, "train/mean_return": 2.2, "eval/returns": greedy}
        for step in range(1000, steps + 1, 1000)
    ]
    assert [symptom.name for symptom in find_symptoms(rows, CONFIG, random, False)] == expected


@pytest.mark.parametrize(("actions", "key"), [("greedy", "eval.actions=better"), ("better", "max_env_step")])
def test_stuck_play_is_not_told_to_try_what_the_run_has_tried(actions, key):
    rows = [
        {"env_step": 1000 * (row + 1), "train/mean_return": 9, "eval/returns": [0, 0]} for row in range(9)
    ]
    settings = CONFIG | {"policy": CONFIG["policy"] | {"eval": {"actions": actions}}}
    (symptom,) = find_symptoms(rows, settings, RANDOM, True)
    assert symptom.remedy.endswith(f"{key}.")


@pytest.mark.parametrize(("score", "is_explained"), [(-1, False), (4, False), (6, True)])
def test_a_lead_over_few_random_episodes_is_called_unsure(score, is_explained):
    rows = [{"env_step": 1000 * (row + 1), "train/mean_return": score} for row in range(100)]
    (symptom,) = find_symptoms(rows, CONFIG, {"mean_return": 0, "standard_error": 5, "episodes": 6}, True)
    assert symptom.name == "no better than random"
    assert ("chance could give" in symptom.evidence) == ("--episodes" in symptom.remedy) == is_explained


@pytest.mark.parametrize(("lucky", "expected"), [(4, []), (6, ["no better than random"])])
def test_a_clear_rise_confirms_a_small_lead_over_few_random_episodes(lucky, expected):
    assert names(RISING, {"mean_return": lucky, "standard_error": 5, "episodes": 6}) == expected


def test_a_slow_start_is_given_half_of_the_budget_or_more_if_it_is_level_with_random():
    assert names(FLAT[:49] - 1, ended=False) == names(FLAT[:74], ended=False) == []
    assert names(FLAT[:50] - 1, ended=False) == names(FLAT[:75], ended=False) == ["no better than random"]


@pytest.mark.parametrize(
    ("greedy", "is_quiet"),
    [
        ([-17, -8, 4, 13, 22], True),
        ([22, 13, 4, -8, -17], False),
        ([-21, -11, 0, 9, 19], False),
        ([-17, -8, 4, 13], False),
    ],
    ids=["ahead", "only_on_average", "behind", "too_few"],
)
def test_a_small_lead_counts_if_it_holds_on_the_same_episodes(greedy, is_quiet):
    random = {"mean_return": 0, "standard_error": 7.1, "episodes": 5, "returns": [-20, -10, 0, 10, 20]}
    rows = [{"env_step": 1000 * (row + 1), "eval/returns": greedy} for row in range(4)]
    assert (find_symptoms(rows, CONFIG, random, True) == []) == is_quiet


@pytest.mark.parametrize(
    ("trained", "fresh_lead", "expected"),
    [
        (25, None, []),
        (25, 7, ["greedy play is stuck"]),
        (25, 8, []),
        (11, None, ["no better than random"]),
        (11, -2, ["no better than random"]),
        (11, 8, ["no better than random"]),
        (11, 11, []),
    ],
)
def test_new_episodes_settle_a_lead_that_chance_could_give(trained, fresh_lead, expected):
    random = {"mean_return": 10, "standard_error": 4, "episodes": 6, "returns": [30, 0, 0, 0, 30, 0]}
    rows = [
        {"env_step": 1000 * (row + 1), "train/mean_return": trained, "eval/returns": [0, 60, 0, 30, 0, 0]}
        for row in range(10)
    ]
    if fresh_lead is not None:
        rows[-1] |= {"eval/fresh_lead": fresh_lead, "eval/fresh_error": 5, "eval/fresh_episodes": 50}
    assert [symptom.name for symptom in find_symptoms(rows, CONFIG, random, True)] == expected


class Roulette(tasks.Task):
    """Each choice pays otherwise, and nothing shows which pays most."""

    def pay(self, agent, actions):
        return float(self.rng.random(self.cues)[actions[agent]])


def test_a_run_in_doubt_plays_its_best_team_and_a_random_one_on_new_episodes(tmp_path):
    values = planned("mappo") | {"policy": {"type": "mappo", "learn": {"anneal": False}}}
    checked = []
    for seed in range(8):
        folder = tmp_path / str(seed)
        serial_pipeline(values, seed, env_fn=Roulette, max_env_step=2000, out_dir=folder)
        run = read_run(folder)
        last = run.rows[-1]
        is_ahead = sum(a - b for a, b in zip(last["eval/returns"], run.summary["random"]["returns"])) > 0
        assert is_ahead or "eval/fresh_lead" not in last
        if "eval/fresh_lead" in last:
            assert last["eval/fresh_episodes"] == last["env_step"] // 120  # a twentieth, in pairs of 3 steps
            same = dict(env_fn=Roulette, episodes=last["eval/fresh_episodes"], seed=5_000_000 + seed)
            leads = np.subtract(
                evaluate(load_actor(folder), **same).returns, evaluate("random", **same).returns
            )
            assert last["eval/fresh_lead"] == pytest.approx(leads.mean(), abs=1e-6)
            assert last["eval/fresh_error"] == pytest.approx(stats.sem(leads), abs=1e-6)
            checked.append(run.summary["best_eval_step"] == last["env_step"])
    assert False in checked  # an earlier team was the best


def test_a_clear_lead_costs_no_further_episodes(tmp_path):
    serial_pipeline(planned("mappo"), 0, env_fn=tasks.Task, max_env_step=2000, out_dir=tmp_path)
    last = read_run(tmp_path).rows[-1]
    assert last["eval/mean_return"] > 5 and "eval/fresh_lead" not in last


class Lottery(tasks.Task):
    def pay(self, agent, actions):
        return float(self.rng.random())


def test_the_random_team_plays_the_episodes_of_evaluation(tmp_path):
    serial_pipeline(planned("mappo"), 3, env_fn=Lottery, max_env_step=2000, out_dir=tmp_path)
    run = read_run(tmp_path)
    random, evaluated = run.summary["random"]["returns"], run.rows[-1]["eval/returns"]
    assert len(set(random)) == 20 and random[:5] == evaluated[:5]


def test_with_no_baseline_a_cause_is_named_if_the_return_never_rose():
    assert names(FLAT, None, entropy=0.01) == ["entropy collapsed"]
    assert names(RISING, None, entropy=0.01) == []


class Blind(tasks.Task):
    def show(self, agent):
        return self.rng.random(3, np.float32)


class Survival(tasks.Task):
    """Every step pays 1, and a wrong answer ends the episode."""

    possible_agents, length = ["a"], 10

    def pay(self, agent, actions):
        self.wrong = actions[agent] != self.cue[agent]
        return 1.0

    def dies(self, agent):
        return self.wrong


def forget(ctx):
    if ctx.env_step > 2400:
        for parameter in ctx.policy.acting.parameters():
            parameter.data.zero_()


def inflate(ctx):
    ctx.policy.target.mixer.second_bias[-1].bias.data += 2


@pytest.mark.parametrize(
    ("values", "env_fn", "stages", "phrases"),
    [
        (planned("mappo"), tasks.Task, [], []),
        (planned("qmix"), tasks.Task, [], []),
        (planned("mappo"), Survival, [], []),
        (planned("mappo"), lambda: tasks.Task(0), [], ["No reward seen", "reward_model.type=icm"]),
        (planned("mappo", {"policy.learn.learning_rate": 1e-9}), tasks.Task, [], ["No better than random"]),
        (
            planned("mappo", {"policy.learn.critic_learning_rate": 1e-9}),
            Blind,
            [],
            ["The critic explains nothing", "critic_learning_rate"],
        ),
        (
            planned("mappo", {"policy.learn.learning_rate": 0.5, "policy.learn.probability_floor": 0}),
            tasks.Task,
            [],
            ["Steps far too large", "learning_rate=0.05", "Entropy collapsed", "entropy_weight=0.03"],
        ),
        (planned("mappo", {"policy.collect.n_sample": 32}), tasks.Task, [forget], ["Late collapse"]),
        (
            config("qmix", {"policy.learn.discount_factor": 0.9, "policy.learn.update_per_collect": 8}),
            tasks.Ragged,
            [inflate],
            ["Values exploding", "discount_factor=0.6"],
        ),
    ],
    ids=["mappo", "qmix", "survival", "unpaid", "random", "critic", "kl_and_entropy", "collapse", "values"],
)
def test_a_run_and_the_command_name_the_symptom(cli, capsys, values, env_fn, stages, phrases):
    values = values | {"policy": values["policy"] | {"model": {"use_lstm": False}}}
    serial_pipeline(values, env_fn=env_fn, stages=stages, max_env_step=3000, out_dir="run")
    during, after = capsys.readouterr().err, cli("diagnose", "run")
    assert after.status == 0
    assert [phrase for phrase in phrases if phrase not in during or phrase not in after.out] == [], after.out
    if not phrases:
        assert (during, after.out) == ("", "Nothing is amiss in the metrics.\n")


def test_a_symptom_that_passes_is_taken_back(tmp_path, capsys):
    first = []

    def stall(ctx):
        weights = list(ctx.policy.acting.parameters())
        first.extend([] if first else [each.detach().clone() for each in weights])
        if ctx.env_step < 4800:
            for each, old in zip(weights, first):
                each.data.copy_(0.01 * old)

    values = planned("mappo", {"policy.model.use_lstm": False, "policy.learn.anneal": False})
    serial_pipeline(values, env_fn=tasks.Task, stages=[stall], max_env_step=6000, out_dir=tmp_path)
    notes = capsys.readouterr().err
    assert notes.count("No better than random") == 1 and "no longer held: no better than random" in notes


def test_a_released_run_is_diagnosed_and_a_mere_score_is_refused(cli):
    old = cli("diagnose", ROOT / "tests" / "runs" / "format_1" / "qmix")
    assert old.status == 0 and "did not score a random team" in old.out
    cli("eval", "--actor", "random", "--env", "games/two_step", "--out", "score")
    assert [cli("diagnose", folder).status for folder in ("score", "nowhere")] == [2, 2]
