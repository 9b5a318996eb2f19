"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from ding_marl.config.files import parse_overrides
from ding_marl.training.config import load_config
from tests.helpers import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize(
    "page",
    [
        "algorithms_on_policy.md",
        "configs.md",
        "entities.md",
        "extending.md",
        "goals.md",
        "pipeline.md",
        "../README.md",
    ],
)
def test_the_python_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "examples")
    monkeypatch.chdir(tmp_path)
    code = re.sub(r"max_env_step=[\d_]+", "max_env_step=1100", "\n".join(blocks(page, "python")))
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("page", ["runs.md", "plan.md"])
def test_the_first_commands_on_a_page_run(cli, page):
    for line in blocks(page, "sh")[0].splitlines():
        assert cli(*shlex.split(line)[1:]).status == 0


@pytest.mark.slow
def test_the_deployment_page_runs(cli, monkeypatch, tmp_path):
    for line in "".join(blocks("deployment.md", "sh")).splitlines():
        assert cli(*shlex.split(line, comments=True)[1:]).status == 0, line
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    exec("\n".join(blocks("deployment.md", "python")), names)
    assert names["actions"].keys() == names["observations"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["entities.md", "goals.md", "teacher.md"])
def test_all_the_commands_on_a_page_run(cli, page):
    for name in ("goals.py", "teacher.py"):
        shutil.copy(DOCS / "examples" / name, ".")
    for seed in range(3 * (page == "goals.md")):
        assert cli("train", "two_step_qmix", "--max-env-step", 64, "--out", f"runs/seed-{seed}").status == 0
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("python -m dizoo.benchmarks."):  # which takes hours
            continue
        result = cli(*shlex.split(re.sub(r"step \d+", "step 2000", line))[1:])
        assert result.status == 0, result.err


def test_the_scenarios_on_the_goals_page_train(cli):
    shutil.copy(DOCS / "examples" / "goals.py", ".")
    Path("goals.yaml").write_text(blocks("goals.md", "yaml")[0])
    assert cli("train", "goals.yaml", "--policy", "mappo", "--max-env-step", 256, "--out", "run").status == 0
    assert "scenario winter" in cli("eval", "run").out


def test_the_two_forms_of_the_example_config_agree(tmp_path):
    (tmp_path / "a.py").write_text(blocks("configs.md", "python")[0])
    (tmp_path / "a.yaml").write_text(blocks("configs.md", "yaml")[0])
    assert load_config(tmp_path / "a.py") == load_config(tmp_path / "a.yaml")


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(DOCS / "make_reference.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    links = [
        (page.parent / file if file else page, anchor)
        for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    ]
    broken = [link for link in links if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))]
    assert links and broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}" not in readme] == []


@pytest.mark.parametrize(
    "heading, choice",
    [
        ("QMIX", "policy.type=qmix"),
        ("MAPPO", "policy.type=mappo"),
        ("MASAC", "policy.type=masac"),
        ("ICM", "policy.type=mappo reward_model.type=icm"),
    ],
)
def test_the_defaults_on_the_switching_page_are_ours(heading, choice):
    section = (DOCS / "switching.md").read_text(encoding="utf-8").split(f"### {heading}\n")[1].split("###")[0]
    stated = re.findall(r"`([a-z_.]+=[^`]+)`", section)
    assert stated
    assert load_config(parse_overrides([*choice.split(), *stated])).as_dict() == (
        load_config(parse_overrides(choice.split())).as_dict()
    )


def test_rllibs_curiosity_on_the_switching_page_trains(cli, tmp_path):
    (tmp_path / "icm.yaml").write_text(blocks("switching.md", "yaml")[0])
    words = ["env.env_id=games/two_step", "policy.type=mappo", "max_env_step=1024"]
    assert cli("train", tmp_path / "icm.yaml", *words).status == 0


def test_no_page_holds_a_result_against_an_aim_of_ours():
    verdict = re.compile(r"\*\*missed\*\*|: met\b|\bour (aim|target)s?\b|\| Target \|", re.IGNORECASE)
    pages = [ROOT / "README.md", *DOCS.glob("*.md")]
    assert [page.name for page in pages if verdict.search(page.read_text(encoding="utf-8"))] == []
