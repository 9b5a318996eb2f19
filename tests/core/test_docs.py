"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
import shlex

import pytest

from ding_marl.entry.config import load_config
from tests.helpers import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", ["algorithms.md", "configs.md", "extending.md", "../README.md"])
def test_the_python_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.sub(r"max_env_step=[\d_]+", "max_env_step=1100", "\n".join(blocks(page, "python")))
    exec(code, {"__name__": "__main__"})


def test_the_commands_for_resuming_run(cli):
    for line in blocks("runs.md", "sh")[0].splitlines():
        assert cli(*shlex.split(line)[1:]).status == 0


def test_the_two_forms_of_the_example_config_agree(tmp_path):
    (tmp_path / "a.py").write_text(blocks("configs.md", "python")[0])
    (tmp_path / "a.yaml").write_text(blocks("configs.md", "yaml")[0])
    assert load_config(tmp_path / "a.py") == load_config(tmp_path / "a.yaml")


def test_the_reference_is_current():
    script = runpy.run_path(str(DOCS / "make_reference.py"))
    assert script["FILE"].read_text(encoding="utf-8") == script["reference"](), "run `make docs`"


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *DOCS.glob("*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
