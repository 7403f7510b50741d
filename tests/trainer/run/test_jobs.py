import asyncio
from dataclasses import replace

import pytest

from rankwise.grading.tools import GraderCommandSyntax, GraderTemplateSyntax
from rankwise.records import Case, Criterion, Rubric, Verdict
from tests.calc import TASK, attempt, calc_group
from tests.endpoint import calls, fair
from tests.scripted import group_of
from tests.tiny import tiny_model, tiny_tokenizer
from trainer.config import TeachingConfig, parse_config
from trainer.grading.graders import open_grader
from trainer.grading.lessons import SCRIPTED, Lesson, teachable
from trainer.grading.local import LocalModel, limits_of
from trainer.reporting.event_log import read_events
from trainer.rollouts.rendering import Chat
from trainer.run import control
from trainer.run.attempt import run_attempt
from trainer.run.jobs.teaching import split_by_task

HOSTED = {"kind": "agentic", "model": "judge", "endpoint": "scripted"}


def cases(count, tasks=None, runnable=False):
    made = [TASK.model_copy(update={"id": f"task-{number % (tasks or count)}"}) for number in range(count)]
    return [
        Case(id=number, group=calc_group(task), task=task if runnable else None) for number, task in enumerate(made)
    ]


def run_job(folder, job, given, **settings):
    (folder / "cases.jsonl").write_text("".join(case.model_dump_json() + "\n" for case in given))
    return run_attempt(parse_config(settings), folder, job=job)


def bodies(folder, kind):
    return [event.body for event, _ in read_events(folder / "events.jsonl") if event.body.type == kind]


@pytest.fixture
def hosted(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    return endpoint


def test_a_paused_regrade_goes_on_where_it_was(tmp_path, hosted):
    def pauses(request):
        control.send(tmp_path, control.Request(attempt=1, command="pause"))
        return replace(fair(request), delay=60)

    hosted.script += [fair, fair, pauses]
    settings = {"grader": HOSTED, "grading": {"concurrency": 1}}
    paused, finished = (run_job(tmp_path, "regrade", cases(3), **settings) for _ in range(2))
    assert [(ended.status, ended.step) for ended in (paused, finished)] == [("paused", 1), ("finished", 3)]
    assert [(body.case, body.credit.grading) for body in bodies(tmp_path, "regraded")] == [
        (n, "graded") for n in range(3)
    ]


def test_an_order_check_shows_the_candidates_both_ways(tmp_path, hosted):
    run_job(tmp_path, "order_check", cases(1, runnable=True), grader=HOSTED)
    (body,) = bodies(tmp_path, "regraded")
    assert body.verdict.transcripts[0].aliases["P1"] == body.mirrored.transcripts[0].aliases["P2"]
    assert body.verdict.note == ""  # The stored task was run.


def test_a_task_whose_rubric_fails_is_named_and_the_job_goes_on(tmp_path, hosted):
    hosted.script += [calls("submit", answer="Hm.")] * 2
    hosted.default = calls("submit", answer="solution:\n- Is tidy.")
    assert run_job(tmp_path, "rubrics", cases(2), grader=HOSTED, grading={"concurrency": 1}).status == "finished"
    assert [body.case for body in bodies(tmp_path, "rubric")] == [1]
    assert "task-0 gets no rubric" in bodies(tmp_path, "logged")[0].message


def test_no_task_is_both_learned_from_and_examined_on():
    train, held_out = split_by_task(cases(40, tasks=9), TeachingConfig(held_out_groups=10))
    assert len(held_out) == 10
    assert {case.group.task for case in train}.isdisjoint(case.group.task for case in held_out)
    assert len(train) >= 25


def taught_text(case, config, seed=0):
    tokenizer = tiny_tokenizer()
    chat = Chat(
        tokenizer,
        frozenset([tokenizer.eos_token_id]),
        limits_of(config),
        (GraderTemplateSyntax(), GraderCommandSyntax()),
    )
    lesson = asyncio.run(Lesson.of(case, None, config))
    played = asyncio.run(lesson.play(LocalModel(chat, None, limits_of(config)), config, seed))
    assert played.fault == ""
    return lesson.teacher, chat.decode([played.ids[position] for position in played.trained]).split("<|end|>")[:-1]


def test_a_scripted_lesson_trains_on_the_grader_s_turns_alone_in_changing_orders():
    case = Case(group=calc_group())
    lessons = [taught_text(case, parse_config({}).grader, seed) for seed in range(6)]
    assert {teacher for teacher, _ in lessons} == {SCRIPTED}
    assert {tuple(turns[:2]) for _, turns in lessons} == {("/read facts.txt", f"/read P{n}/patch.txt") for n in (1, 2)}
    assert all(turns[2].startswith("/submit\nP1:") and len(turns) == 3 for _, turns in lessons)


def test_a_stored_transcript_is_learned_without_its_mistakes_and_only_if_valid(hosted):
    config, stored = parse_config({"grader": HOSTED | {"name": "big@1"}}), TeachingConfig(teacher="stored")
    hosted.script += [
        calls("read", path="nothing"),
        calls("compare", first="P1", second="P2"),
        calls("submit", answer=""),
    ]
    case = Case(group=calc_group(), verdict=asyncio.run(open_grader(config).grade(calc_group(), None)))
    teacher, turns = taught_text(teachable(stored, case), config.grader)
    assert (teacher, [turn.split()[0] for turn in turns]) == ("stored transcripts of big@1", ["/compare", "/submit"])

    hosted.default = calls("submit", answer="")
    failed = Case(group=calc_group(), verdict=asyncio.run(open_grader(config).grade(calc_group(), None)))
    assert teachable(stored, failed) is None


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["full", "lora"])
def test_teaching_lowers_the_loss_and_leaves_a_model_that_loads_as_a_grader(tmp_path, weights):
    model = tiny_model(tmp_path / "model", max_position_embeddings=4096)
    grader = {"kind": "agentic", "model": model, "max_turns": 4, "max_turn_tokens": 200}
    given = cases(8)
    ended = run_job(
        tmp_path,
        "teach",
        given,
        steps=120 if weights == "full" else 4,
        model={"name": model, "weights": weights, "precision": "float32", "cpu_threads": 1},
        grader=grader,
        teaching={"batch_size": 2, "learning_rate": 5e-3},
        update={"micro_batch_tokens": 4096},
        evaluation={"every": 1000},
    )
    assert ended.status == "finished", ended
    untuned, tuned = (body.exam for body in bodies(tmp_path, "examined"))
    losses = [body.values["teaching/loss"] for body in bodies(tmp_path, "measured") if "teaching/loss" in body.values]
    assert (untuned.model.valid, untuned.teacher, losses[-1] < losses[0]) == (0, SCRIPTED, True)

    taught = open_grader(parse_config({"grader": grader | {"model": str(tmp_path / "final")}}))
    (transcript,) = asyncio.run(taught.grade(given[0].group, None)).transcripts
    assert transcript.turns
    if weights == "full":
        assert (transcript.turns[0].text, tuned.model.groups) == ("/read facts.txt", 2)


def test_a_group_that_was_marked_on_a_rubric_is_marked_again(tmp_path):
    rubric = Rubric(solution=[Criterion(text="Tidy.", habit="stray_file")])
    run_job(tmp_path, "regrade", [Case(group=calc_group(), verdict=Verdict(grader="old", rubric=rubric))])
    assert [share.reward for share in bodies(tmp_path, "regraded")[0].credit.shares.values()] == [1, 0, 0]


@pytest.mark.parametrize(
    ("people", "correct", "ranking"),
    [
        ({"tidy": 1, "twin": 1, "sloppy": 3}, False, (("tidy", "twin"), ("sloppy",))),
        ({"twin": 1, "tidy": 2, "sloppy": 3}, True, (("twin",), ("tidy",), ("sloppy",))),
        ({"twin": 1, "tidy": 2, "sloppy": 3}, False, None),
        ({"sloppy": 1, "tidy": 2, "twin": 2}, True, None),
    ],
    ids=["agreed", "corrected", "filtered", "against the tiers"],
)
def test_people_s_rankings_correct_or_filter_a_lesson(people, correct, ranking):
    group = group_of(attempt("tidy"), attempt("twin"), attempt("sloppy", {"NOTES.md": "x\n"}))
    lesson = asyncio.run(Lesson.of(Case(group=group, people=people), None, parse_config({}).grader))
    checked = lesson.checked_against_people(correct)
    assert (checked and checked.verdict.ranking) == ranking
