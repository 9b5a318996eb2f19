"""Config files as people save them, and the limits on them."""

import json
import random

import pytest

from ding_marl import ConfigError, resume
from ding_marl.config.files import parse_overrides, parse_yaml, read_file, to_yaml
from ding_marl.training.config import load_config

VALUES = {
    "exp_name": "équipe 1",
    "max_env_step": 1000000,
    "env": {
        "env_id": "games/two_step",
        "kwargs": {"goal": None, "note": "None, 1_0 // # = None", "wet": True},
    },
    "policy": {
        "type": "vdn",
        "learn": {"learning_rate": 0.0005, "optimizer": "rmsprop", "grad_clip_value": None},
        "other": {"eps": {"decay": 1000000}},
    },
}
FILES = {
    "yaml": """\
# the team
exp_name: équipe 1
max_env_step: 1_000_000
env:
  env_id: games/two_step
  kwargs: {goal: None, note: "None, 1_0 // # = None", wet: True}
policy:
  type: VDN
  learn:
    learning_rate: 5e-4
    optimizer: RMSprop
    grad_clip_value: None
  collect:
    # n_sample: 64
  other: {eps: {decay: 1e6}}
---
""",
    "json": """\
{
  // the team
  "exp_name": "équipe 1",
  "max_env_step": 1_000_000,
  "env": {"env_id": "games/two_step", "kwargs": {"goal": None, "note": "None, 1_0 // # = None", "wet": True}},
  "policy": {
    "type": "VDN", /* or "qmix",
    which mixes */
    "learn": {"learning_rate": 5e-4, "optimizer": "RMSprop", "grad_clip_value": None,},
    "other": {"eps": {"decay": 1e6}},
  }
}""",
    "toml": """\
# the team's "name
exp_name = "équipe 1"
max_env_step = 1_000_000
[env]
env_id = "games/two_step"
kwargs = {goal = None, note = '''None, 1_0 // # = None''', wet = True}
[policy]
type = "VDN"
learn.learning_rate = 5e-4
learn.optimizer = "RMSprop"
learn.grad_clip_value = None
other.eps.decay = 1e6""",
    "py": """\
# -*- coding: utf-8 -*-
main_config = dict(
    exp_name="équipe 1",
    max_env_step=1_000_000,
    env=dict(env_id="games/two_step", kwargs={"goal": None, "note": "None, 1_0 // # = None", "wet": True}),
    policy=dict(
        learn=dict(learning_rate=5e-4, optimizer="RMSprop", grad_clip_value=None),
        other=dict(eps=dict(decay=1e6)),
    ),
)
create_config = dict(policy=dict(type="VDN"))
""",
}


@pytest.fixture
def saved(tmp_path):
    def save(suffix, text, encoding="utf-8"):
        (path := tmp_path / f"team.{suffix}").write_bytes(text.encode(encoding))
        return path

    return save


def refusal(source):
    with pytest.raises(ConfigError) as caught:
        load_config(source)
    return str(caught.value)


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize(
    ("encoding", "mark", "newline"),
    [
        ("utf-8", "", "\n"),
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-8", "", "\r"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
        ("utf-16-le", "", "\r\n"),
        ("utf-32-le", "\ufeff", "\n"),
    ],
)
def test_every_format_and_encoding_gives_the_same_config(tmp_path, suffix, encoding, mark, newline):
    path = tmp_path / "Mes expériences" / f"Première Équipe.{suffix.upper()}"
    path.parent.mkdir()
    path.write_bytes((mark + FILES[suffix].replace("\n", newline)).encode(encoding))
    config = load_config(path)
    assert config == load_config(VALUES)
    assert (config.policy.learn.learning_rate, config.policy.other.eps.decay) == (0.0005, 1000000)
    assert config.env.kwargs == VALUES["env"]["kwargs"]


def test_a_file_with_an_awkward_path_trains_and_resumes(cli, tmp_path):
    path = tmp_path / "Mes expériences" / "Jeu à deux.YML"
    path.parent.mkdir()
    path.write_text("env: {env_id: games/two_step}\npolicy: {type: VDN}\n", encoding="utf-16")
    result = cli("train", path, "--max-env-step", 128)
    assert result.status == 0, result.err
    assert resume(result.out.splitlines()[-1], 256).env_step == 256


def test_names_take_any_letter_case():
    assert load_config("Two_Step_QMIX") == load_config("two_step_qmix")
    words = "policy.type=MAPPO policy.model.lstm_type=LSTM policy.model.norm_type=ln reward_model.type=ICM"
    config = load_config({}, parse_overrides([*words.split(), "policy.model.bound_type=NONE"]))
    model = config.policy.model
    assert (config.policy.type, config.reward_model.type) == ("mappo", "icm")
    assert (model.lstm_type, model.norm_type, model.bound_type) == ("lstm", "LN", None)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"SEED": 1}, "The nearest real one is 'seed'"),
        ({"policy.learn.batch_size": 8}, "nested sections"),
        ({"seed": "1,000"}, "comma"),
    ],
)
def test_a_key_or_number_spelt_another_way_is_explained(values, words):
    assert words in refusal(VALUES | values)


@pytest.mark.parametrize(
    ("suffix", "text", "line", "words"),
    [
        ("yaml", "seed: 1\nlog: {}\nseed: 2\n", 3, "duplicate key 'seed', which is also on line 1"),
        ("yaml", "a: &a {x: 1}\nb:\n  <<: *a\n  y: 1\n  y: 2\n", 5, "duplicate key 'y'"),
        (
            "json",
            '{"a": {"b": 1},\n"b": "}",\n"\\u0061": 2}',
            3,
            "duplicate key 'a', which is also on line 1",
        ),
        ("toml", "seed = 1\nseed = 2", 2, "duplicate key"),
        ("toml", "[log]\n[env]\n[log]\n", 3, "duplicate key or table"),
        ("toml", "\nlog = {quiet = true, quiet = false}", 2, "duplicate key"),
        ("py", "main_config = {\n'seed': 1,\n'seed': 2}", 3, "duplicate key 'seed', which is also on line 2"),
        ("py", "main_config = dict(\nseed=1,\nseed=2)", 3, "duplicate key seed"),
        ("yaml", "env:\n  kwargs:\n    rate: 0,5\n", 3, "comma"),
        ("yaml", "env:\n  kwargs: {rate: 0,5, size: 2}\n", 2, "comma"),
        ("yaml", "\nmax_env_step: 1,000,000\n", 2, "1_000_000"),
        ("yaml", "\nmax_env_step: 1 000 000\n", 2, "1_000_000"),
        ("json", '{\n"rate": 0,5,\n"seed": 1}', 2, "comma"),
        ("toml", "\nrate = 2,5e-4\n", 2, "comma"),
        ("toml", "\nenv = {rate = 0,5}\n", 2, "comma"),
        ("py", "\nrate = 0,5\nmain_config = {}", 2, "comma"),
        ("py", "main_config = dict(\nrate=0,5,\nseed=1,\n)", 2, "comma"),
        ("py", "main_config = dict(\nrate=0,0005,\n)", 2, "comma"),
        ("py", "main_config = {\n'rate': 0,5,\n}", 2, "comma"),
        ("yaml", "env:\n  kwargs:\n    windy: no\n", 3, "Write false, or put it in quotes"),
        ("yaml", "env:\n\tenv_id: x\n", 2, "tab"),
        ("yaml", "env:\n  kwargs:\n    rate: \xa00.5\n", 3, "U+00A0 only looks like a space"),
        ("toml", "\nseed =\xa01\n", 2, "U+00A0"),
        ("json", "```json\n{}\n```", 1, "Markdown"),
        ("yaml", "seed: 1\n---\nseed: 2\n", 3, "second document"),
        ("yaml", "\nseed: \x07\n", 2, "U+0007"),
        ("json", '{\n"seed" 1}', 2, "':'"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_line_and_cause(saved, suffix, text, line, words):
    message, written = refusal(saved(suffix, text)).splitlines()
    assert f"team.{suffix}', line {line}:" in message
    assert words in message
    assert written.strip() == text.split("\n")[line - 1].strip().encode("unicode_escape").decode().replace(
        "\\\\", "\\"
    )


@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        ("yaml", "a: [128,128]\nb: '0,5'\nc: 'None'\n", {"a": [128, 128], "b": "0,5", "c": "None"}),
        ("yaml", "a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}", {"a": {"x": 1, "y": 1}, "b": {"x": 1, "y": 2}}),
        ("yaml", "a: 2026-01-02\nb: 010\nc: 1:30", {"a": "2026-01-02", "b": 10, "c": "1:30"}),
        ("json", '{"a": [{"x": 1}, {"x": 2}], "x": "\\",]"}', {"a": [{"x": 1}, {"x": 2}], "x": '",]'}),
        ("toml", 'a = """\nb = None\n"""\nc = 0.0\nNone = 1', {"a": "b = None\n", "c": 0.0, "None": 1}),
        (
            "py",
            "a, b = 1,2\nc = (3,4)\nd = 5, 6\nmain_config = {**{'x': a}, 'x': c + d}",
            {"x": (3, 4, 5, 6)},
        ),
    ],
)
def test_what_only_looks_ambiguous_is_read(saved, suffix, text, expected):
    assert read_file(saved(suffix, text)) == expected


@pytest.mark.parametrize(
    ("suffix", "text"),
    [("yaml", "# é\nexp_name: {}"), ("toml", "# é\nexp_name = '{}'"), ("json", '// é\n{{"exp_name": "{}"}}')],
)
def test_a_windows_code_page_is_harmless_in_comments_only(saved, suffix, text):
    assert read_file(saved(suffix, text.format("team"), "cp1252")) == {"exp_name": "team"}
    assert "line 2: the text is not UTF-8" in refusal(saved(suffix, text.format("équipe"), "cp1252"))


def test_doubtful_text_for_the_environment_is_kept_and_noted(saved, capsys):
    kwargs = r'{size: "4", wet: "false", map: "C:\temp", side: "north", rate: 4}'
    config = load_config(saved("yaml", f"policy: {{type: vdn}}\nenv: {{kwargs: {kwargs}}}"))
    notes = capsys.readouterr().err.splitlines()
    assert config.env.kwargs["size"] == "4"
    assert [note.split()[1] for note in notes] == ["env.kwargs.size", "env.kwargs.wet", "env.kwargs.map"]
    assert "backslash" in notes[2]


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("yaml", r'a: "C:\Users"'),
        ("yaml", r'a: "C:\U99999999"'),
        ("toml", r'a = "C:\Users"'),
        ("json", r'{"a": "C:\data"}'),
        ("py", r'a = "C:\Users"'),
    ],
)
def test_a_windows_path_that_breaks_its_quotes_is_explained(saved, suffix, text):
    assert "write a path with /" in refusal(saved(suffix, text))


def test_a_recorded_config_reads_back_as_it_was(saved):
    rng = random.Random(0)
    pieces = ["None", "no", "ON", "null", "000", "e-4", ": ", *"05,._é#= \r\xa0"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(500)]
    values = {"env": {"kwargs": {"texts": [*pieces, *texts], "no": None, "None": 5e-4, "day": "2026-01-02"}}}
    assert read_file(saved("yaml", to_yaml(values))) == parse_yaml(to_yaml(values)) == values


def nested(suffix, levels):
    """A config of so many levels, itself included."""
    lists = "[" * (levels - 1) + "1" + "]" * (levels - 1)
    return {"yaml": "a: %s", "toml": "a = %s", "json": '{"a": %s}', "py": "main_config = {'a': %s}"}[
        suffix
    ] % lists


@pytest.mark.parametrize("suffix", FILES)
def test_nesting_is_limited(saved, suffix):
    assert read_file(saved(suffix, nested(suffix, 50))) == json.loads(nested("json", 50))
    for levels in (51, 100_000):
        assert "more than 50 levels" in refusal(saved(suffix, nested(suffix, levels)))


def test_other_ways_to_nest_are_limited_too(saved):
    chain = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))
    itself = {"env": {}}
    itself["env"]["kwargs"] = itself
    assert "more than 50 levels" in refusal(saved("yaml", chain))
    assert "more than 50 levels" in refusal(saved("toml", "a." * 100_000 + "a = 1"))
    assert "contains itself" in refusal(saved("py", "main_config = {}\nmain_config['env'] = main_config"))
    assert "contains itself" in refusal(itself)
    assert "line 2: the anchor &a contains itself" in refusal(saved("yaml", "\nenv: &a {kwargs: [*a]}"))
    for word in ("a." * 2000 + "a=1", "a=" + "[" * 2000, "a=[&a [*a]]"):
        with pytest.raises(ConfigError):
            parse_overrides([word])


@pytest.mark.parametrize("form", ["[%s]", "{<<: [%s]}"])
def test_aliases_are_limited_before_they_are_expanded(saved, form):
    def tenfold(times):
        lines = [f"a{n + 1}: &a{n + 1} " + form % ", ".join([f"*a{n}"] * 10) for n in range(times)]
        return saved("yaml", "\n".join(["a0: &a0 {x: 1}", *lines]))

    assert len(read_file(tenfold(4))) == 5
    assert "aliases expand to more than 1,000,000 characters" in refusal(tenfold(20))


@pytest.mark.parametrize("suffix", FILES)
def test_size_is_limited(saved, suffix):
    assert "larger than 16 MiB" in refusal(saved(suffix, " " * (16 * 2**20 + 1)))


def test_a_file_of_the_largest_size_is_read(saved):
    note = "x" * (16 * 2**20 - len('{"a": ""}'))
    assert read_file(saved("json", json.dumps({"a": note}))) == {"a": note}
