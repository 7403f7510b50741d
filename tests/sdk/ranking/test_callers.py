"""A ranker beside a trainer's threads, event loops and forks, and with a grader at an endpoint."""

import asyncio
import gc
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rankwise
from rankwise import Candidate, Ranker, RankwiseError
from rankwise.candidates import group_of
from rankwise.errors import GraderFailingError
from rankwise.settings import GradingConfig
from tests.calc import FIXED, attempt
from tests.endpoint import Response, ScriptedEndpoint, calls, refusal, says, submits

GROUP = [Candidate(1, attempt("a", {"NOTES.md": "Fixed.\n"}).patch), Candidate(1, attempt("b").patch), Candidate(0)]
RANKS = [2, 1, None]
NO_RETRIES = GradingConfig(retries=0)


def ranker_threads():
    return {thread for thread in threading.enumerate() if thread.name == "rankwise-ranker"}


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = ranker_threads()
    yield
    assert ranker_threads() <= before


def test_threads_and_a_running_event_loop_share_a_ranker():
    async def inside_a_loop():
        return ranker.rank(GROUP)

    with Ranker() as ranker, ThreadPoolExecutor(4) as pool:
        results = [*pool.map(ranker.rank, [GROUP] * 8), asyncio.run(inside_a_loop())]
    assert [ranked.ranks for ranked in results] == [RANKS] * 9


def test_a_forked_process_ranks_and_closes_without_harm_to_its_parent():
    def in_child():
        with ranker:
            assert ranker.rank(GROUP).ranks == RANKS

    with Ranker() as ranker:
        ranker.rank(GROUP)
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        assert (child.exitcode, ranker.rank(GROUP).ranks) == (0, RANKS)


def test_a_ranker_that_is_dropped_ends_its_thread_and_a_closed_one_says_so():
    before = ranker_threads()
    Ranker().rank(GROUP)
    gc.collect()
    assert ranker_threads() <= before
    with Ranker() as ranker:
        ranker.rank(GROUP)
    with pytest.raises(RankwiseError, match="is closed"):
        ranker.rank(GROUP)


def test_ctrl_c_ends_the_wait_and_the_ranker_works_on(endpoint):
    def interrupts(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Response(delay=0.5)

    endpoint.script = [interrupts]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    with Ranker("judge", base_url=endpoint.url) as ranker:
        with pytest.raises(KeyboardInterrupt):
            ranker.rank(GROUP)
        signal.signal(signal.SIGINT, handler)
        assert ranker.rank(GROUP).ranks == RANKS


def test_a_hosted_grader_ranks_with_the_key_and_server_of_the_environment(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "a-long-secret")
    ranked = rankwise.rank(GROUP, "Mend add().", grader="judge")
    assert (ranked.ranks, ranked.findings[0][0].path, set(endpoint.keys)) == (RANKS, "NOTES.md", {"a-long-secret"})
    assert ranked.note.startswith("No task was given.")


def test_a_hosted_grader_is_shown_code_in_a_reply_and_a_patch_that_is_no_diff(endpoint):
    endpoint.script = [calls("search", path=".", text="a + b"), submits]
    group = [Candidate(1, completion=FIXED), Candidate(1, "@@ -1,2 +1 @@\n-x\n")]
    assert rankwise.rank(group, grader="judge", base_url=endpoint.url).error == ""
    _, opening, _, found = (message["content"] for message in endpoint.requests[1]["messages"])
    assert all(text in opening for text in ("no patch, but code in turn 1", "not a unified diff"))
    assert "patch.txt:3: return a + b" in found


def test_a_refused_key_is_an_error_from_rank_and_a_visible_fallback_from_rank_groups(endpoint):
    endpoint.default = refusal(401, "Incorrect API key: a-long-secret")
    with Ranker("judge", base_url=endpoint.url, api_key="a-long-secret") as ranker:
        with pytest.raises(GraderFailingError, match="key") as raised:
            ranker.rank(GROUP)
        (ranked,) = ranker.rank_groups([(group_of(GROUP), None)])
    assert "a-long-secret" not in f"{raised.value} {ranked.model_dump_json()}"
    assert (ranked.credit.grading, ranked.advantages) == ("fallback", pytest.approx([1 / 3, 1 / 3, -2 / 3]))


def test_a_server_that_dies_is_an_error_unless_it_has_graded_before(caplog):
    with ScriptedEndpoint() as endpoint:
        ranker = Ranker("judge", base_url=endpoint.url, grading=NO_RETRIES)
        ranker.rank(GROUP)
    with ranker:
        assert "cannot be reached" in ranker.rank(GROUP).error
    assert "keeps its plain advantages" in caplog.text
    with pytest.raises(GraderFailingError, match="cannot be reached"):
        rankwise.rank(GROUP, grader="judge", base_url=endpoint.url, grading=NO_RETRIES)


def test_a_model_that_gives_no_verdict_moves_nothing_and_is_shown(endpoint):
    endpoint.default = says("They all look fine.")
    ranked = rankwise.rank(GROUP, grader="judge", base_url=endpoint.url)
    assert (ranked.ranks, ranked.credit.moved, "Not graded." in str(ranked)) == ([None] * 3, 0, True)
