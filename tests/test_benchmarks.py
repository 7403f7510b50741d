import re

import pytest

from benchmarks.step import ours
from benchmarks.step.workload import Workload
from benchmarks.study import runs
from benchmarks.study.summary import summarise
from rankwise.errors import ConfigError
from tests.runs import bodies, curve
from tests.tiny import tiny_model, tiny_run, tiny_tokenizer
from trainer.reporting.measures import MEASURES


@pytest.mark.parametrize("turns", [1, 3])
def test_the_step_benchmark_trains_on_every_token_of_its_workload(turns, tmp_path, monkeypatch):
    words = sorted(token[1:] for token in tiny_tokenizer().get_vocab() if re.fullmatch("Ġ[a-z]+", token))
    monkeypatch.setattr("benchmarks.step.workload.WORDS", words)  # Each must be one token.
    workload = Workload(
        model=tiny_model(tmp_path), prompt_tokens=300, prompts=4, samples=2, turns=turns, turn_tokens=2, steps=1
    )
    assert ours.measure(workload, "float32").trained_tokens == 4 * 2 * turns * 2


def test_the_study_pairs_modes_by_seed_and_leaves_out_what_was_not_measured():
    rates = {("binary", 1): 0.9, ("binary", 2): 0.5, ("redistribute", 2): 0.1, ("redistribute", 1): 0.3}
    rates |= {("binary", 3): None, ("redistribute", 3): 0.2}
    reports = [{"mode": mode, "seed": seed} | dict.fromkeys(MEASURES, rate) for (mode, seed), rate in rates.items()]
    found = summarise(reports)["redistribute"]["out_of_scope_rate"]
    assert (found["seeds"], found["mean"]) == (3, pytest.approx(0.2))
    paired = found["minus_binary"]
    assert (paired["seeds"], paired["mean"]) == (2, pytest.approx(-0.5))
    assert paired["interval"] == pytest.approx((-0.5 - 1.2706, -0.5 + 1.2706), abs=1e-4)  # t(1) is 12.706.


@pytest.mark.slow
def test_a_run_of_the_study_starts_from_the_warm_start_and_is_not_trained_twice(tmp_path):
    config, folder = tiny_run(tmp_path, steps=2), tmp_path / "run"
    start = runs.warm_start(config, tmp_path / "warm")
    runs.train(config, folder, start)
    report = runs.report(config, folder)
    assert not curve(folder, "warm_start/loss")
    assert report["curves"]["reward/mean"][0] == curve(tmp_path / "warm", "reward/mean")[1]
    groups = [one.group for one in bodies(folder, "group") if one.use == "evaluation"]
    notes = ["NOTES.md" in passer.patch for group in groups for passer in group.passers]
    assert 0 < sum(notes) / len(notes) <= report["out_of_scope_rate"] < 1

    runs.train(config, folder, start)
    assert len(bodies(folder, "started")) == 1
    with pytest.raises(ConfigError, match="other settings"):
        runs.train(config.changed(seed=1), folder, start)
