import pytest

from rankwise.errors import ConfigError
from trainer.config import RunConfig
from trainer.files.configs import load_config, parse_toml, presets


@pytest.mark.parametrize("name", list(presets()))
@pytest.mark.parametrize("with_defaults", [False, True])
def test_a_preset_survives_toml(name, with_defaults):
    _, config = presets()[name]
    assert parse_toml(config.to_toml(with_defaults=with_defaults)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[agent]\nmax_turn = 3", "agent.max_turn: no such setting. Did you mean agent.max_turns?"),
        ("temperature = 1", "Did you mean sampling.temperature or grader.temperature?"),
        ("steps = 0", "steps: Input should be greater than or equal to 1"),
        ("[update]\nlearning_rate = nan", "update.learning_rate: Input should be a finite number"),
        ('[tasks]\ntrain = "a.jsonl"', "tasks.train: must be a list"),
        ("[sampling]\nmax_draws = 1", "max_draws (1) must be at least groups_per_step (4)"),
        ("[credit]\ntier3 = 0.9", "a worse rank would earn more"),
        ("steps =", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError) as raised:
        parse_toml(text)
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "run.toml").write_bytes("steps = 7\r\n".encode(encoding))
    assert load_config(tmp_path / "run.toml") == RunConfig(steps=7)
