"""The script behind docs/results.md, and the page that it wrote."""

import itertools
import json
import shutil
import sys
from types import SimpleNamespace

import pytest

from ding_marl import evaluate, load_actor
from ding_marl.config.files import to_yaml
from ding_marl.envs.options import EnvOptions
from ding_marl.registry import CONFIG_REGISTRY
from dizoo.benchmarks import references, results, scores, speed, step_rates, trials
from tests.helpers import ROOT, brief

DOCS = ROOT / "docs"


@pytest.fixture
def script(tmp_path, capsys, monkeypatch):
    """Runs the script in an empty folder, whose `tiny.yaml` is for the time a zoo config."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(CONFIG_REGISTRY._entries, "tiny", tmp_path / "tiny.yaml")
    write_config()

    def run(*words):
        status = scores.main([*map(str, words), "--out", "out"])
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run


def write_config(**settings):
    values = {"env.env_id": "games/two_step", "max_env_step": 1920, "policy.eval.every_steps": 64}
    values |= {"policy.fused": False, "policy.model.use_lstm": False, "policy.learn.epoch_per_collect": 1}
    CONFIG_REGISTRY.get("tiny").write_text(to_yaml(brief("mappo", values | settings)))


def record_of(seed):
    return trials.read_record(CONFIG_REGISTRY.get("tiny").parent / f"out/tiny/seed_{seed}")


def test_a_team_is_scored_in_mpe2_with_the_configs_arguments_and_only_once(script, monkeypatch):
    pytest.importorskip("mpe2")
    kwargs = dict(N=2, max_cycles=2, continuous_actions=True)
    write_config(**{"env.env_id": "mpe/simple_spread", "env.kwargs": kwargs, "max_env_step": 64})
    first = script("tiny", "--seeds", 5)
    actor, mpe2 = load_actor("out/tiny/seed_5"), "mpe2.simple_spread_v4:parallel_env"
    expected = evaluate(actor, mpe2, 320, 5, env_options={"kwargs": kwargs}).mean_return
    assert record_of(5)["score"] == round(expected, 4) and f"median {expected:.4g}" in first.out
    for work in ("score_in_reference", "resume", "serial_pipeline"):
        monkeypatch.delattr(trials, work)
    assert script("tiny", "--seeds", 5).out == first.out


def test_cpu_time_stops_a_run_and_adds_up_over_resumes(script, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(trials, "time", SimpleNamespace(process_time=lambda: 3 * next(ticks)))
    script("tiny", "--seeds", 1, "--cpu-minutes", 1)
    cut = record_of(1)
    assert cut["steps"] < 1920 and cut["cpu_limit"] == 1 and 1 <= cut["cpu_minutes"] < 1.5
    script("tiny", "--seeds", 1, "--cpu-minutes", 1)
    assert record_of(1) == cut
    script("tiny", "--seeds", 1, 2)
    resumed, straight = record_of(1), record_of(2)
    assert resumed["steps"] == 1920 and resumed["cpu_limit"] is None
    assert resumed["cpu_minutes"] == pytest.approx(straight["cpu_minutes"], abs=0.3)
    steps, seconds, _ = zip(*resumed["curve"])
    assert steps == tuple(range(64, 1921, 64)) and seconds == tuple(sorted(set(seconds)))


def test_a_run_of_other_settings_is_refused_left_out_or_redone(script, tmp_path):
    write_config(max_env_step=64)
    script("tiny", "--seeds", 1)
    write_config(max_env_step=128)
    refused = script("tiny", "--seeds", 2, 1)
    assert refused.status == 2 and "max_env_step=64" in refused.err and record_of(2) is None
    assert results._collect(tmp_path / "out") == []
    assert script("tiny", "--seeds", 1, "--redo").status == 0 and record_of(1)["steps"] == 128


def test_publishing_replaces_a_configs_runs_and_keeps_the_others(script, tmp_path):
    pytest.importorskip("matplotlib")
    docs = tmp_path / "docs"
    assert "not the results page" in script("--publish", docs).err
    docs.mkdir()
    shutil.copy(DOCS / "results.md", docs)
    earlier = [made_up("tiny", 9, 1.0), made_up("other", 9, 1.0, env_id="games/two_step")]
    (docs / "results.jsonl").write_text("".join(json.dumps(each) + "\n" for each in earlier))
    assert script("tiny", "--seeds", 1, "--publish", docs).status == 0
    other, tiny = results.read_data(docs)
    assert other == earlier[1] and (tiny["seed"], tiny["score"]) == (1, record_of(1)["score"])
    assert len(tiny["curve"]) == 20 and tiny["curve"][-1] == record_of(1)["curve"][-1]
    page = (docs / "results.md").read_text(encoding="utf-8")
    assert "`tiny` ran with seed 1 only.\n" in page and "## With default settings" in page
    assert ">tiny<" in (docs / "images/results/games_two_step.svg").read_text(encoding="utf-8")


def made_up(config, seed, score, **changes):
    values = dict(
        config=config, policy="mappo", env_id="mpe/simple_spread", kwargs={}, seed=seed, score=score
    )
    return (
        values | dict(steps=2e6, cpu_minutes=2.0, cpu_limit=None, episodes=320, curve=[[9, 1, 0]]) | changes
    )


def tables(records):
    page = results.with_tables((DOCS / "results.md").read_text(encoding="utf-8"), records)
    return page.replace("\N{MINUS SIGN}", "-")


def test_a_task_gets_a_table_of_measurements_and_a_figure_and_nothing_else():
    runs = [made_up("spread_mappo_long", 101 + i, score) for i, score in enumerate([-40.0, -20.0, -30.0])]
    _, _, table, figure, *_ = tables(runs).partition("### Spread")[2].split("\n\n")
    header, _, row = table.splitlines()
    assert header == "| Config | Median | Share | Each seed | IQM (95%) | Steps | Minutes | Published |"
    assert "| -30.0 | 93% | -40.0, -20.0, -30.0 | -30.0 (-40.0 to -20.0) | 2M | 2.0 | -22 at" in row
    assert figure.startswith("![Learning curves")


def test_a_single_score_stands_once_and_empty_columns_are_left_out():
    page = tables([made_up("alone", 101, 7.0, env_id="games/two_step")])
    assert "| Config | Median | Steps | Minutes |\n" in page and "| `alone` | 7.0 | 2M | 2.0 |\n" in page


def test_other_seeds_and_time_limits_are_named_once_for_the_configs_that_share_them():
    runs = [made_up(name, 101, -30.0, cpu_limit=15.0) for name in "abc"]
    runs += [made_up("d", seed, -40.0) for seed in (104, 105, 106)]
    page = tables(runs)
    assert "\n`a`, `b` and `c` ran with seed 101 only, and with `--cpu-minutes 15`.\n" in page
    assert "\n`d` ran with seeds 104, 105 and 106.\n" in page


@pytest.mark.parametrize(
    "env, env_id, kwargs",
    [
        (dict(type="mpe", env_id="simple_reference"), "mpe2.simple_reference_v3:parallel_env", {}),
        (dict(env_id="lbf/Foraging-8x8-2p-2f-coop-v3"), "lbforaging:Foraging-8x8-2p-2f-coop-v3", {}),
        (dict(env_id="rware/rware-tiny-2ag-v2"), "rware:rware-tiny-2ag-v2", {}),
        (dict(env_id="lbf/2s-10x10-3p-3f"), "lbforaging:Foraging-2s-10x10-3p-3f-v3", {}),
        (dict(type="LBF", env_id="8x8-2p-2f-v3"), "lbforaging:Foraging-8x8-2p-2f-v3", {}),
        (dict(env_id="rware/small-4ag-hard"), "rware:rware-small-4ag-hard-v2", {}),
        (dict(env_id="smax/2s3z"), "dizoo.smax.reference:make", dict(map_name="2s3z")),
        (dict(env_id="my/env.py:make", kwargs=dict(a=1), eval_kwargs=dict(a=2)), "my/env.py:make", dict(a=2)),
    ],
)
def test_the_reference_follows_from_the_environments_id(env, env_id, kwargs):
    assert references.reference_of(EnvOptions(**env))[:2] == (env_id, kwargs)


def test_a_task_that_the_package_lacks_is_refused_before_training(script, tmp_path):
    pytest.importorskip("lbforaging")
    write_config(**{"env.env_id": "lbf/3s-8x8-2p-2f", "max_env_step": 64})
    result = script("tiny", "--seeds", 1)
    assert result.status == 2 and "Foraging-3s-8x8-2p-2f" in result.err and not (tmp_path / "out").exists()


def test_another_python_scores_a_number_in_info(script, monkeypatch):
    """`docs/examples/corridor.py` stands in for SMAX, which needs JAX."""
    corridor = f"{DOCS}/examples/corridor.py:Corridor"
    stand_in = references.Reference(corridor, dict(length=3), "jaxmarl", 9, "guarded")
    for module in (references, trials, scores):
        monkeypatch.setattr(module, "reference_of", lambda _: stand_in)
    write_config(**{"env.env_id": corridor, "max_env_step": 64})
    assert "Check --jax-python" in script("tiny", "--seeds", 1, "--jax-python", "./no-python").err
    assert script("tiny", "--seeds", 1, "--jax-python", sys.executable).status == 0
    expected = evaluate(load_actor("out/tiny/seed_1"), corridor, 9, 1, env_options={"kwargs": dict(length=3)})
    assert record_of(1)["score"] == round(expected.metrics["guarded"], 4) != round(expected.mean_return, 4)


def test_step_rates_are_printed_for_the_tasks_that_exist(capsys):
    pytest.importorskip("mpe2")
    step_rates.main(["mpe/simple_tag", "mpe/nothing", "--seconds", "0.01"])
    out, err = capsys.readouterr()
    assert out.splitlines()[-1].startswith("| `mpe/simple_tag` | ") and "Skipping mpe/nothing" in err


@pytest.mark.slow
def test_default_settings_are_timed_with_their_own_number_of_updates():
    found = speed.measure(speed.our_jobs()["mappo defaults"], 0.01)
    assert found["steps_per_second"] > 0 and found["updates_per_step"] == 4 * 4 / 1024


def test_the_page_is_that_of_the_data_file():
    page = (DOCS / "results.md").read_text(encoding="utf-8")
    assert page == results.with_tables(page, results.read_data(DOCS)), "run the script with --publish docs"


def test_each_result_is_of_the_config_as_it_is_now():
    stale = {
        r["config"] for r in results.read_data(DOCS) if r["fingerprint"] != results.fingerprint(r["config"])
    }
    assert not stale, "run the benchmark again for these configs, and publish it"
