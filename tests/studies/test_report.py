"""Reports, on run folders that are written here with known numbers."""

import csv
import itertools
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from ding_marl import ConfigError, load_metrics, report, serial_pipeline
from ding_marl.config.files import merge, to_yaml
from ding_marl.studies.report.api import labels_from_words
from ding_marl.studies.report.estimates import estimate, interquartile_mean
from tests.runs.released import FORMAT_1


def write_run(folder, name, seed, returns, steps=None, stop_reason="max_env_step", summary=None, **config):
    steps = steps or [100 * (number + 1) for number in range(len(returns))]
    base = {"exp_name": name, "seed": seed, "max_env_step": 200, "env": {"env_id": "toy"}}
    rows = [
        {
            "env_step": step,
            "eval/mean_return": value,
            "eval/returns": [value - 1, value + 1],
            "eval/info/crashes": 2 * value,
            "time/wall_seconds": step / 50,
        }
        for step, value in zip(steps, returns)
    ]
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(to_yaml(merge(base | {"policy": {"type": "qmix"}}, config)), "utf-8")
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    facts = {"env_step": max(steps, default=0), "stop_reason": stop_reason}
    (folder / "summary.json").write_text(json.dumps(facts | (summary or {})))


def write_reference(folder, name, score, **config):
    write_run(folder, name, 0, [score], [0], None, {"reference": True}, **config)


@pytest.fixture
def study(tmp_path):
    root = tmp_path / "study"
    for seed, final in enumerate([1, 2, 3, 7, 100]):
        write_run(root / "slow" / str(seed), "slow", seed, [10, final], policy={"learn": {"rate": 0.25}})
    for seed, final in enumerate([8, 9, 13]):
        write_run(root / "fast" / str(seed), "fast", seed, [0, final], policy={"learn": {"rate": 0.75}})
    write_reference(root / "rule", "rule", 6)
    return root


def columns(result, *names):
    return [tuple(row[name] for name in names) for row in result.table]


def curve(result, panel=0):
    return result.figure().axes[panel].lines[0].get_xydata().tolist()


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "ding_marl", "report", *map(str, words)], capture_output=True, text=True
    )


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8, 13])
def test_iqm_is_the_trimmed_mean(count):
    scores = np.random.default_rng(count).exponential(size=(6, count))
    assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25, axis=-1))


@pytest.mark.parametrize("sizes", [(20,), (10, 15, 12)])
def test_interval_agrees_with_scipy(sizes):
    rng = np.random.default_rng(1)
    strata = [rng.normal(3 * number, 1, size) for number, size in enumerate(sizes)]
    expected = stats.bootstrap(
        strata,
        lambda *samples, axis: stats.trim_mean(np.concatenate(samples, axis), 0.25, axis=axis),
        method="percentile",
    ).confidence_interval
    assert estimate(strata)[1:] == pytest.approx(expected, abs=0.06)


def test_tasks_are_resampled_apart():
    assert estimate([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_table(study):
    result = report(study)
    assert columns(
        result, "rank", "label", "reference", "runs", "final", "best", "env_step", "wall_seconds"
    ) == [
        (1, "fast", False, 3, 10, 10, 200, 4),
        (2, "rule", True, 1, 6, None, None, None),
        (3, "slow", False, 5, 4, 10, 200, 4),
    ]
    # Three draws are all the lowest, or all the highest, with probability 1/27, which is over 2.5%.
    assert columns(result, "low", "high")[:2] == [(8, 13), (None, None)]


def test_order_and_repeats_of_the_folders_do_not_matter(study):
    folders = sorted((file.parent for file in study.rglob("config.yaml")), reverse=True)
    assert report([*folders, study]).table == report(str(study)).table


def test_another_metric_with_lower_better(study):
    result = report(study, metric="eval/info/crashes", lower_is_better=True)
    assert columns(result, "label", "final", "best") == [("slow", 8, 8), ("rule", 12, None), ("fast", 20, 0)]


def test_curves_interpolate_and_hold_a_run_that_stopped_early(tmp_path):
    write_run(tmp_path / "a", "x", 0, [0, 4, 8], [100, 300, 500])
    write_run(tmp_path / "b", "x", 1, [10, 20], [200, 400], "stop_value")
    write_reference(tmp_path / "rule", "rule", 7)
    result = report(tmp_path)
    assert curve(result) == [[200, 6], [300, 9.5], [400, 13], [500, 14]]
    assert curve(result, 1) == [[4, 6], [6, 9.5], [8, 13], [10, 14]]
    axes = result.figure().axes[0]
    assert list(axes.lines[1].get_ydata()) == [7, 7]
    band = {tuple(corner) for corner in axes.collections[0].get_paths()[0].vertices}
    assert {(200, 2), (200, 10), (500, 8), (500, 20)} <= band


def test_unfinished_runs_count_only_if_none_has_finished(tmp_path, capsys):
    write_run(tmp_path / "a", "x", 0, [1], stop_reason=None)
    write_run(tmp_path / "b", "x", 1, [3, 5], stop_reason=None)
    write_run(tmp_path / "c", "x", 2, [], stop_reason=None)
    assert curve(report(tmp_path)) == [[100, 2]]
    assert "No run of 'x' has finished" in capsys.readouterr().err
    write_run(tmp_path / "d", "x", 3, [7, 9])
    assert columns(report(tmp_path), "runs", "final") == [(1, 9)]
    assert f"'{tmp_path / 'b'}' has not finished" in capsys.readouterr().err


def test_grouping_follows_settings_then_names(tmp_path):
    write_run(tmp_path / "a", "try0", 0, [0, 9], threads=1)
    write_run(tmp_path / "b", "try1", 1, [0, 9], threads=4)
    write_run(tmp_path / "c", "same", 0, [0, 8], policy={"learn": {"rate": 1}})
    write_run(tmp_path / "d", "same", 1, [0, 7], policy={"learn": {"rate": 2}})
    write_run(tmp_path / "e", "wide", 0, [0, 6], policy={"type": "vdn"})
    write_run(tmp_path / "f", "deep", 0, [0, 5], policy={"type": "vdn"})
    expected = [("qmix", 2), ("same rate=1", 1), ("same rate=2", 1), ("wide", 1), ("deep", 1)]
    assert columns(report(tmp_path), "label", "runs") == expected


def test_tasks_are_ranked_apart_and_then_together(tmp_path):
    finals = {(2, "qmix"): [0, 2], (2, "vdn"): [8, 10], (3, "qmix"): [300, 500], (3, "vdn"): [100, 500]}
    for (size, name), scores in finals.items():
        for seed, score in enumerate(scores):
            config = dict(env={"kwargs": {"size": size}}, policy={"type": name})
            write_run(tmp_path / f"{size}{name}{seed}", name, seed, [0, score], **config)
    assert columns(report(tmp_path, tmp_path / "all.html"), "task", "label", "final") == [
        ("toy size=2", "vdn", 9),
        ("toy size=2", "qmix", 1),
        ("toy size=3", "qmix", 400),
        ("toy size=3", "vdn", 300),
        ("all tasks, normalised", "vdn", pytest.approx(0.9)),
        ("all tasks, normalised", "qmix", pytest.approx(0.35)),
    ]
    assert (tmp_path / "all.html").read_text("utf-8").count('role="img"') == 5


def test_a_reference_from_other_settings_is_shown_with_a_note(study, capsys):
    write_reference(study / "other", "random", 0, env={"time_limit": 9})
    assert columns(report(study), "task", "label")[-1] == ("toy", "random")
    assert "'random' was scored with another env.time_limit" in capsys.readouterr().err


def test_marl_eval_json_has_as_many_evaluations_from_each_run(tmp_path):
    write_run(tmp_path / "a", "x", 5, [9, 2, 3, 4])
    write_run(tmp_path / "b", "x", 7, [5, 6], [200, 400])
    write_reference(tmp_path / "rule", "rule", 7)
    report(tmp_path, tmp_path / "out.json")
    first, second = (
        {
            "step_1": {"step_count": 200, "return": middle},
            "step_2": {"step_count": 400, "return": end},
            "absolute_metrics": {"return": best},
        }
        for middle, end, best in (([1, 3], [3, 5], [8, 10]), ([4, 6], [5, 7], [5, 7]))
    )
    written = json.loads((tmp_path / "out.json").read_text())
    assert written == {"ding-marl": {"toy": {"x": {"run_1": first, "run_2": second}}}}


def test_marl_eval_json_has_names_that_stay_apart_in_lower_case_and_no_commas(tmp_path, capsys):
    for number, (task, name) in enumerate(itertools.product(["toy", "Toy"], ["Q", "q", "sizes=[8, 8]"])):
        write_run(tmp_path / str(number), name, 0, [1, 2], env={"env_id": task})
    report(tmp_path, tmp_path / "out.json")
    tasks = json.loads((tmp_path / "out.json").read_text())["ding-marl"]
    names = ["Q", "q (2)", "sizes=[8; 8]"]
    assert {task: sorted(each) for task, each in tasks.items()} == {"toy": names, "toy (2)": names}
    assert "marl-eval" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([("a", "x", 0), ("a", "y", 0), ("a", "y", 1)], "these have 1 to 2"),
        ([("a", "x", 0), ("b", "x", 0), ("b", "y", 0)], "some lack y"),
    ],
)
def test_what_marl_eval_cannot_aggregate_is_noticed(tmp_path, capsys, runs, words):
    for number, (task, name, seed) in enumerate(runs):
        write_run(tmp_path / str(number), name, seed, [1, 2], env={"env_id": task}, policy={"type": name})
    report(tmp_path, tmp_path / "out.json")
    assert words in capsys.readouterr().err


def test_names_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", r"$\oops$", "_hidden", "[bold]{{ 7 * 7 }}"]
    for number, name in enumerate(names):
        config = dict(env={"env_id": "<i>$^$"}, policy={"<b>": f"<u>{number}\x01"})
        write_run(tmp_path / str(number), name, 0, [0, -number], **config)
    files = [tmp_path / f"out.{kind}" for kind in ("html", "svg", "csv")]
    result = report(tmp_path, files, title="<em>$x^$")
    page = files[0].read_text("utf-8")
    assert not any(tag in page for tag in ("<script", "<i>", "<b>", "<u>", "<em>"))
    assert "&lt;script&gt;alert(1)" in page and "{{ 7 * 7 }}" in page
    drawn = {element.text for element in ElementTree.parse(files[1]).findall(".//{*}text")}
    assert {*names, "<em>$x^$"} <= drawn
    rows = list(csv.DictReader(files[2].read_text("utf-8").splitlines()))
    assert (rows[1]["label"], rows[1]["final"]) == ("'=1+1", "-1.0")
    assert all(name in str(result) for name in names)


def test_a_label_may_hold_equals_signs(tmp_path):
    write_run(tmp_path / "a", "qmix rate=1", 0, [0, 1])
    assert labels_from_words([tmp_path], ["qmix rate=1=r=1"]) == {"qmix rate=1": "r=1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(runs="nowhere"), "does not exist"),
        (dict(runs=[]), "no runs to report"),
        (dict(runs=[3]), "got a int"),
        (dict(metric="eval/mean_retrun"), "Did you mean 'eval/mean_return'"),
        (dict(labels={"fats": "x"}), "Did you mean 'fast'"),
        (dict(labels={"fast": "slow"}), "would be labelled 'slow'"),
        (dict(out="report.docx"), "End its name with .html"),
        (dict(out="nowhere/report.html"), "its folder does not exist"),
    ],
)
def test_mistakes(study, arguments, message):
    with pytest.raises(ConfigError, match=message):
        report(**{"runs": study} | arguments)


def test_a_damaged_summary_is_named(study):
    (study / "rule" / "summary.json").write_text("{")
    with pytest.raises(ConfigError, match="Could not read .*rule.summary.json"):
        report(study)


def test_command_writes_every_format(study, tmp_path):
    outs = [word for kind in ("html", "pdf", "png", "csv") for word in ("--out", tmp_path / f"out.{kind}")]
    done = command(study, *outs, "--label", "fast=Quick", "--title", "Rates")
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        " ".join(done.stdout.splitlines()[2].split())
        == "1 Quick 3 10.00 8.000 to 13.00 (range) 10.00 200 4.0 s"
    )
    assert (tmp_path / "out.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert "toy,1,Quick,False,3,eval/mean_return,10.0,8.0,13.0" in (tmp_path / "out.csv").read_text()
    page = (tmp_path / "out.html").read_text("utf-8")
    assert all(text in page for text in ("<h1>Rates", "policy.learn.rate", "<code>0.75", "Training time (s)"))
    assert "policy.type" not in page  # it does not differ
    assert " src=" not in page and 'href="http' not in page


def test_command_refuses_an_empty_folder(tmp_path):
    done = command(tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error:") and "holds no run" in done.stderr


@pytest.mark.parametrize("name", ["vdn", "mappo"])
def test_a_released_run_and_a_new_seed_of_its_config_are_one_group(tmp_path, name):
    serial_pipeline(FORMAT_1 / name / "config.yaml", 99, out_dir=tmp_path)
    assert columns(report([FORMAT_1 / name, tmp_path]), "runs") == [(2,)]


def test_the_probability_of_improvement_is_the_share_of_pairs_won(study):
    (found,) = report(study).improvements
    won = stats.mannwhitneyu([8, 9, 13], [1, 2, 3, 7, 100]).statistic / 15
    assert (found["label"], found["over"], found["probability"]) == ("fast", "slow", pytest.approx(won))
    assert (found["low"], found["high"]) == pytest.approx(
        (0.4, 1)
    )  # binomial: 100 is drawn up to 3 times in 5
    assert report(study, lower_is_better=True).improvements[0]["probability"] == pytest.approx(0.8)
    assert "fast beats one of slow with probability 0.80 (15 pairs" in str(report(study))


@pytest.mark.parametrize("seeds", [2, 3, 4, 5])
def test_an_interval_is_called_a_range_exactly_when_it_is_one(tmp_path, seeds):
    for seed in range(seeds):
        write_run(tmp_path / str(seed), "a", seed, [0, seed**2])
    result = report(tmp_path)
    (row,) = result.table
    assert row["only_range"] == ((row["low"], row["high"]) == (0, (seeds - 1) ** 2)) == (seeds < 5)
    caption = " ".join(result.figure().subfigs[-1].texts[0].get_text().split())
    assert f"over {seeds} seeds" in caption and ("only the range" in caption) == (seeds < 5) != (
        "95%" in caption
    )


def test_the_latex_table_keeps_a_name_as_text(study, tmp_path):
    report(study, tmp_path / "table.tex", labels={"fast": r"[a]_1 & 5% \input{x}"})
    lines = (tmp_path / "table.tex").read_text(encoding="utf-8").splitlines()
    assert r"{[}a{]}\_1 \& 5\% \textbackslash{}input\{x\} & 3 & 10.00 & 8.000 to 13.00 (range) \\" in lines
    assert "over 3 to 5 seeds" in lines[2] and "with under five seeds it is only the range" in lines[2]


def test_a_figure_has_the_training_curves():
    axes = report(FORMAT_1 / "vdn").figure().subfigs[0].axes[2]
    logged = [
        row["train/mean_return"] for row in load_metrics(FORMAT_1 / "vdn") if "train/mean_return" in row
    ]
    assert axes.get_ylabel() == "Training return" and axes.lines[0].get_ydata().tolist() == logged
