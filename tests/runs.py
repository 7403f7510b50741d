"""Starts a run as a terminal would, and reads what it left in its folder."""

from safetensors.torch import load_file

from rankwise.events import Ended
from trainer.reporting.event_log import read_events
from workers.launch import TrainerProcess, leasing_now


def launch(config, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").write_text(config.to_toml())
    attempt = len(bodies(folder, "started")) + 1
    with (
        leasing_now(config, "train") as lease,
        TrainerProcess(folder / "config.toml", folder, attempt, lease) as trainer,
    ):
        *_, last = None, *trainer.follow()
        assert isinstance(last, Ended), trainer.explain_death()
        assert trainer.status == (last.status == "failed"), trainer.tail()
    return last


def bodies(folder, kind):
    return [event.body for event, _ in read_events(folder / "events.jsonl") if event.body.type == kind]


def curve(folder, key):
    return {body.step: body.values[key] for body in bodies(folder, "measured") if key in body.values}


def weights(folder):
    (file,) = (folder / "final").glob("*.safetensors")
    return load_file(file)
