import re

import pytest

from benchmarks.dashboard.growth import Size, Store
from benchmarks.step import ours
from benchmarks.step.workload import Workload
from dashboard.search.models import Passage
from tests.tiny import tiny_model, tiny_tokenizer


@pytest.mark.parametrize("turns", [1, 3])
def test_the_step_benchmark_trains_on_every_token_of_its_workload(turns, tmp_path, monkeypatch):
    words = sorted(token[1:] for token in tiny_tokenizer().get_vocab() if re.fullmatch("Ġ[a-z]+", token))
    monkeypatch.setattr("benchmarks.step.workload.WORDS", words)  # Each must be one token.
    workload = Workload(
        model=tiny_model(tmp_path), prompt_tokens=300, prompts=4, samples=2, turns=turns, turn_tokens=2, steps=1
    )
    assert ours.measure(workload, "float32").trained_tokens == 4 * 2 * turns * 2


@pytest.mark.django_db(transaction=True)
def test_the_dashboard_benchmark_searches_a_database_that_is_indexed():
    Store().grow_to(Size(rollouts=200, runs=2, keys=10))
    assert set(Passage.objects.values_list("is_indexed", flat=True)) == {True}
