import pytest

from trainer.config import InvalidSettingsError, RunConfig
from trainer.files.configs import parse_toml
from trainer.run.sweeps import parse_axes, variants

MIXED = """
[[agent.harnesses]]
name = "mini-swe-agent"
settings = ["agent.step_limit=10"]
held_out = true

[[agent.harnesses]]
NAME = "mine"
command = ["python", "-c", "print('a')\\nprint(\\"b\\")", ""]
packages = ["openai>=2"]
weight = 3
"""


@pytest.mark.parametrize("with_defaults", [False, True])
def test_harnesses_survive_toml_and_a_change_of_other_settings(with_defaults):
    config = parse_toml(MIXED).changed(agent={"max_turns": 2})
    assert [(one.name, one.weight, one.held_out) for one in config.agent.harnesses] == [
        ("mini-swe-agent", 1, True),
        ("mine", 3, False),
    ]
    assert parse_toml(config.to_toml(with_defaults=with_defaults)) == config


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ('[{name = "mini_swe"}]', '"mini_swe": no known agent has this name. Did you mean mini-swe-agent?'),
        ('[{name = "aider"}]', "Give it a command, or choose from: built-in, mini-swe-agent"),
        ('[{name = "built-in"}, {name = "built-in"}]', '2 entries are named "built-in"'),
        ('[{name = "built-in", held_out = true}]', "every entry is held out"),
        ("""[{name = "a", command = "run 'b c'"}]""", '"a": command: must be a list of words and not one string'),
        ("""[{name = "a", command = "run 'b c'"}]""", 'such as ["run", "b c"]'),
        ("""[{name = "a", command = "run 'b"}]""", "never closed"),
        ('[{name = "a", command = [""]}]', "must start with a program"),
        ('[{name = "a", command = ["b\\u0000"]}]', "null character"),
        ('[{name = "a", command = ["b"], packages = ["--pre"]}]', '"a": packages: "--pre" is not a package'),
        ('[{name = "a", command = ["b"], settings = ["c=d"]}]', "only a known agent has them"),
        ('[{name = "mini-swe-agent", settings = ["c"]}]', '"c" is not KEY=VALUE'),
        ('[{name = "built-in", command = ["b"]}]', "another name"),
        ('[{name = "é/b", command = ["b"]}]', '"é/b": name: must be up to 40 letters'),
        ('[{name = "built-in"}, {command = ["b"]}]', "entry 2: needs a name"),
        ('[{name = "built-in", weight = 0}]', '"built-in": weight: Input should be greater than 0'),
        ('[{name = "built-in", wieght = 2}]', '"built-in": wieght: no such setting'),
        ('["mini-swe-agent"]', 'entry 1: must be a table, such as {name = "mini-swe-agent"}'),
        ('{name = "built-in"}', "two brackets"),
        ('[{name = "mini-swe-agent"}]\nmode = "single_turn"', '"mini-swe-agent" takes its own turns'),
    ],
)
def test_an_error_names_the_entry_and_the_fix(entries, expected):
    with pytest.raises(InvalidSettingsError) as error:
        parse_toml(f"[agent]\nharnesses = {entries}")
    assert expected in error.value.problems["agent.harnesses"]


def test_a_sweep_names_its_runs_by_their_harnesses():
    axes = parse_axes('agent.harnesses = [[{name = "built-in"}], [{name = "built-in"}, {name = "mini-swe-agent"}]]')
    made = [(label, len(config.agent.harnesses)) for label, config in variants(RunConfig(), axes, seeds=1)]
    assert made == [("built-in, seed 0", 1), ("built-in + mini-swe-agent, seed 0", 2)]
