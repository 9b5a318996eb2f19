"""A search's decisions, on run folders that the tests write. No Ray is started here."""

import json

import pytest

from ding_marl import ConfigError
from ding_marl.studies.sweep.search import Search

CONFIG = {"policy": {"type": "mappo"}, "env": {"env_id": "mpe/simple_spread"}, "max_env_step": 2000}
GRID = {
    "policy.learn.learning_rate": "log:1e-5..1e-2",
    "policy.learn.discount_factor": "0.99..0.9999",
    "policy.learn.epoch_per_collect": "1..4",
    "policy.model.encoder_hidden_size_list": [[8], [8, 8]],
}


def searching(folder, count, grid=GRID, seeds=(0, 1)):
    search = Search(CONFIG, grid, seeds, folder, count)
    return search, search.load()


def write(run, score, steps=2000):
    run.path.mkdir(parents=True, exist_ok=True)
    rows = [{"env_step": step, "eval/mean_return": score} for step in range(100, steps + 1, 100)]
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    reason = "max_env_step" if steps == 2000 else None
    summary = {"env_step": steps, "final_eval_return": score, "stop_reason": reason}
    (run.path / "summary.json").write_text(json.dumps(summary))


def finish(search, runs, *scores):
    for score in scores:
        write(run := next(runs), score)
        search.ended(run)
    return run


def test_points_lie_in_their_ranges_and_the_best_is_by_the_mean_over_seeds(tmp_path):
    search, _ = searching(tmp_path, 4)
    runs = search.new_runs()
    last_seeds = [finish(search, runs, *scores) for scores in [(9, 0), (5, 6), (0, 10), (1, 1)]]
    assert next(runs, None) is None and len(search.runs) == 8
    learns = [run.config.policy.learn for run in last_seeds]
    assert len({each.learning_rate for each in learns}) == len({each.discount_factor for each in learns}) == 4
    assert all(
        1e-5 <= each.learning_rate <= 1e-2 and 0.99 <= each.discount_factor <= 0.9999 for each in learns
    )
    assert search.best()["policy.learn.learning_rate"] == learns[1].learning_rate
    assert last_seeds[1].path == tmp_path / "trial-1" / "seed-1"


def test_a_point_below_the_median_stops_after_a_quarter_and_stays_stopped(tmp_path):
    search, _ = searching(tmp_path, 5)
    runs = search.new_runs()
    finish(search, runs, 1, 1, 5, 5, 9, 9)
    poor, good = [next(runs), next(runs)], [next(runs), next(runs)]
    for steps, stopping in ((400, []), (500, poor)):
        write(poor[0], 0, steps)
        assert search.runs_to_prune(poor[0]) == []  # one seed is not enough
        write(poor[1], 9, steps)
        assert search.runs_to_prune(poor[1]) == stopping
    for run in good:
        write(run, 5.5, 1500)
        assert search.runs_to_prune(run) == []

    again, left = searching(tmp_path, 6)
    assert [(run.path, run.config) for run in left] == [(run.path, run.config) for run in good]
    assert {run.path for run in again.stopped_early} == {run.path for run in poor} and again.total == 12
    new = list(again.new_runs())
    assert [run.path.parent.name for run in new] == ["trial-5"] * 2
    assert new[0].name not in {run.name for run in search.runs}


def test_a_point_that_finished_unseen_is_scored_when_the_search_goes_on(tmp_path):
    search, _ = searching(tmp_path, 1, seeds=None)
    write(next(search.new_runs()), 3)
    assert search.best() is None
    again, left = searching(tmp_path, 1, seeds=None)
    assert not left and set(again.best()) == set(GRID)


def test_a_folder_with_another_search_is_refused(tmp_path):
    search, _ = searching(tmp_path, 1)
    finish(search, search.new_runs(), 1, 1)
    with pytest.raises(ConfigError, match=r"has seeds \[0, 1\], but this one asks for \[0\]"):
        searching(tmp_path, 1, seeds=[0])
    with pytest.raises(ConfigError, match=r"1\.\.4.*asks for.*1\.\.5"):
        searching(tmp_path, 1, GRID | {"policy.learn.epoch_per_collect": "1..5"})
    (tmp_path / "optuna.log").unlink()
    with pytest.raises(ConfigError, match="but not its optuna.log"):
        searching(tmp_path, 1)


def test_a_search_that_would_overlook_a_limit_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="by return alone"):
        searching(tmp_path, 1, GRID | {"constraints.cost.limit": [1]})
