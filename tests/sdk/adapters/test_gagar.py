"""What all adapters share."""

import threading

import pytest

from rankwise import Candidate
from rankwise.adapters.gagar import MAX_STEPS_BEHIND, PATIENCE, Gagar
from rankwise.adapters.groups import TrainerGroup
from rankwise.adapters.options import Options
from rankwise.client.lines import Line
from tests.endpoint import refusal

CLEAN = "```python\ndef add(a, b):\n    return a + b\n```"
NOISY = '```python\ndef add(a, b):\n    print("DEBUG", a, b)\n    return a + b\n```'


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.delenv("RANKWISE_URL", raising=False)


def group(rewards, replies=(CLEAN, NOISY, CLEAN)):
    return TrainerGroup([Candidate(reward, completion=reply) for reward, reply in zip(rewards, replies, strict=True)])


def logged(folder, kind):
    (stream,) = folder.rglob("*.jsonl")
    events = [Line.model_validate_json(line).body for line in stream.read_text().splitlines()[1:]]
    return [event for event in events if event.type == kind]


@pytest.mark.parametrize("count", [1, PATIENCE + 1])
@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (group([0.9, 0.2, 0]), "No rollout passed. Rewards ran from 0 to 0.9, and pass_reward is 1."),
        (group([3, 2, 1]), "Every rollout passed. Rewards ran from 1 to 3"),
        (group([None] * 3), "No rollout had a reward."),
        (group([1, 1, 0], ["Done."] * 3), "has no patch, and no code in its reply"),
    ],
)
def test_a_run_that_gagar_does_not_change_is_told_why_once(tmp_path, caplog, one, cause, count):
    gagar = Gagar(Options(), {}, dir=tmp_path)
    for _ in range(count):
        gagar.rank([one])
    assert (cause in caplog.text) == (count > PATIENCE)
    gagar.finish()
    assert sum(cause in line.message for line in logged(tmp_path, "logged")) == 1


def test_a_run_in_which_credit_moves_gets_no_warning(tmp_path):
    gagar = Gagar(Options(), {}, dir=tmp_path)
    gagar.rank([group([1, 1, 0]), *[group([0, 0, 0])] * PATIENCE])
    gagar.finish()
    assert not logged(tmp_path, "logged")


def test_a_tool_call_whose_name_is_not_text_does_not_stop_training(tmp_path):
    reply = [{"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": 5, "arguments": {}}}]}]
    gagar = Gagar(Options(), {}, dir=tmp_path)
    (ranked,) = gagar.rank([group([1, 0], [CLEAN, reply])])
    gagar.finish()
    assert ranked.advantages == [0.5, -0.5]


def test_a_shadow_never_waits_for_its_grader_and_loses_no_group(tmp_path, endpoint):
    asked, may_answer = threading.Event(), threading.Event()

    def slowly(request):
        asked.set()
        may_answer.wait(60)
        return refusal(401, "Wrong key.")

    endpoint.default, last = slowly, MAX_STEPS_BEHIND + 3
    gagar = Gagar(Options(shadow=True, grader="judge", base_url=endpoint.url), {}, dir=tmp_path)
    for step in range(1, last + 1):
        gagar.shadow([group([1, 1, 0])], [[0.6, 0.6, -1.2]])
        gagar.log_step(step)
        assert asked.wait(60)
    may_answer.set()
    gagar.finish()

    groups = logged(tmp_path, "group")
    assert [one.step for one in groups] == list(range(1, last + 1))
    assert [one.step for one in groups if not one.verdict] == [2]
    assert {one.credit.shares["2"].advantage for one in groups} == {-1.2}
    assert [end.status for end in logged(tmp_path, "ended")] == ["finished"]
