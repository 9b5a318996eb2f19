"""What an earlier sweep left in a planned run's folder."""

from collections.abc import Mapping
from typing import Any

from ding_marl.config.files import parse_yaml, read_file
from ding_marl.config.options import flatten
from ding_marl.config.planned import planned_settings
from ding_marl.errors import ConfigError
from ding_marl.runs.folder import RunFolder
from ding_marl.studies.report.reading import has_finished, read_summary
from ding_marl.studies.report.settings import show_value
from ding_marl.studies.sweep.plan import PlannedRun
from ding_marl.training.schema import Config

# A run writes these out when it starts, if they were left open.
_DERIVED = (
    "policy.eval.every_steps",
    "policy.eval.share",
    "env.n_evaluator_episode",
    "policy.learn.anneal_steps",
)
# A report pools runs that differ in these, but they choose the code and the best team.
_COMPARED = ("import_names", "policy.eval.every_steps", "policy.eval.share")


def is_finished(run: PlannedRun) -> bool:
    return has_finished(read_summary(RunFolder(run.path)), run.config.max_env_step)


def require_agreement(run: PlannedRun, given: Mapping[str, Any]) -> None:
    """Refuse if the folder holds a run of other settings. `given` is the sweep's `env_fn` and `model`."""
    folder = RunFolder(run.path)
    if not folder.holds_a_run():
        return
    # A finished run's checkpoints may have been deleted to save space.
    needs_checkpoint = folder.latest.exists() or not folder.config.exists() or not is_finished(run)
    header = folder.load_latest(["header"])["header"] if needs_checkpoint else None
    if header is not None:
        for name, value in given.items():
            if (value is not None) != (name in header["given"]):
                raise _contradiction(run, f"{'a' if value is None else 'no'} `{name}`", "the opposite")
    recorded = parse_yaml(header["config"]) if header else read_file(folder.config)
    earlier, asked = Config.parse({"plan": run.config.plan} | recorded), run.config
    whole = earlier.recordable()[0]  # with any keys that are newer than the run
    then, given = dict(flatten(whole)), dict(flatten(asked.as_given()))
    planned = {key: value for key, value in planned_settings(whole).items() if key not in given}
    if asked.plan and "policy.type" in planned:
        asked = asked.replaced(
            "policy", (asked.as_given().get("policy") or {}) | {"type": planned["policy.type"]}
        )
    now = dict(flatten(asked.recordable()[0])) | (planned if asked.plan else {})
    for key in now | then:
        before, after = then.get(key), now.get(key)
        free = Config.is_marked(key, "incidental") and key not in _COMPARED
        if before == after or free or (key in _DERIVED and after is None):
            continue
        if key != "max_env_step" or (before or 0) > run.config.max_env_step:
            raise _contradiction(run, f"{key}={show_value(before)}", show_value(after))


def _contradiction(run: PlannedRun, then: str, now: str) -> ConfigError:
    return ConfigError(
        f"'{run.path}' was trained with {then}, but this sweep asks for {now}. "
        "Put the setting back, choose another output folder, or delete that run."
    )
