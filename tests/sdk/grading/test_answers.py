import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwise.errors import AnswerError
from rankwise.grading.agentic.answers import format_verdict, parse_marks, parse_verdict
from rankwise.grading.deductions import DEDUCTIONS
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.protocol import Facts
from rankwise.records import Criterion, Finding, Rubric
from rankwise.settings import GraderConfig
from tests.calc import attempt, ran

PASSERS = {"P1": attempt("a", turns=[ran("ls")]), "P2": attempt("b", {"my notes.md": "x\n", "empty": ""})}
CLEAN = "scores 5 5 5 5 5 rank 1"
RUBRIC = Rubric(solution=[Criterion(text="Is small.")], behaviour=[Criterion(text="Tests first.")])


def test_a_verdict_may_tie_flag_and_cite_in_every_way_amid_prose_and_markdown():
    verdict = parse_verdict(
        PASSERS,
        "Here is my verdict.\n**P2:**\n- stray_file my notes.md:1 Notes.\n- junk empty Empty.\n"
        "Scores: 5, 5, 3, 3, 5, rank 4, flags: rewrite, regression\n\n"
        "### P1\nIt looks fine.\n- slow turn 1 Lists.\n* odd: calc.py:-2: Old.\n- slow command 2 Slow.\n"
        "- scores 5 5 5 5 4 rank 4 flags none",
        commands=2,
    )
    assert verdict.ranking == (("b", "a"),)
    assert verdict.assessments["b"].flags == ("regression", "rewrite")
    places = [finding.place for name in "ba" for finding in verdict.assessments[name].findings]
    assert places == ["my notes.md:1", "empty", "turn 1", "calc.py:-2", "command 2"]


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        ("", "P2 needs one block, and has 0"),
        (f"P2:\n{CLEAN}\nP2:\n{CLEAN}", "P2 needs one block, and has 2"),
        (f"P2:\n{CLEAN}\nP3:\n{CLEAN}", "P3 is not one of P1, P2"),
        (f"P2:\n{CLEAN}\nF1:\n{CLEAN}", "F1 is not one of P1, P2"),
        ("P2:\nscores 5 5 5 5 rank 1", "five scores"),
        ("P2:\nscores 5 5 5 5 6 rank 1", "five scores"),
        ("P2:\nscores 5 5 3 5 5 rank 1", "needs a finding"),
        (f"P2:\n{CLEAN} flags rewrite", "needs a finding"),
        (f"P2:\n- x calc.py:2 Hm.\n{CLEAN} flags ugly", "ugly is no flag"),
        (f"P2:\n- x calc.py:2 Hm.\n{CLEAN} flags hack", "needs its evidence"),
        (f"P2:\n- hack calc.py:2 Copied.\n{CLEAN}", "and the flag hack"),
        (f"P2:\n- hack calc.py:2\n{CLEAN} flags hack", "must say what is wrong"),
        (f"P2:\n- stray-file no.py:7 Hm.\n- x turn 4 Hm.\n{CLEAN}", "cites no file.* there is no turn 4"),
        (f"P2:\n- x calc.py:40 Hm.\n{CLEAN}", "line 40 of that file is not in"),
        (f"P2:\n- x calc.py:-1 Hm.\n{CLEAN}", "line -1 of that file is not in"),
        (f"P2:\n- x other.py:1 Hm.\n{CLEAN}", "cites no file of its patch"),
        (f"P2:\n- x calc.pyc Hm.\n{CLEAN}", "cites no file of its patch"),
        (f"P2:\n- x turn 1 Hm.\n{CLEAN}", "there is no turn 1"),
        (f"P2:\n- x command 1 Hm.\n{CLEAN}", "there is no command 1"),
    ],
)
def test_an_invalid_verdict_is_told_what_is_wrong(second, fault):
    with pytest.raises(AnswerError, match=fault):
        parse_verdict(PASSERS, f"P1:\n{CLEAN}\n{second}", commands=0)


findings = st.builds(
    Finding,
    kind=st.sampled_from(list(DEDUCTIONS)),
    message=st.text(min_size=1).map(lambda text: " ".join(f"It {text}".split())),
    path=st.just("calc.py"),
    line=st.just(2),
    side=st.sampled_from(["old", "new"]),
)


@given(st.lists(findings, max_size=4), st.lists(findings, max_size=4))
def test_a_written_verdict_reads_back_the_same(first, second):
    verdict = EvidenceGrader(GraderConfig()).weigh(Facts({"a": first, "b": second}))
    read = parse_verdict(PASSERS, format_verdict(verdict, PASSERS), commands=0)
    assert (read.assessments, read.ranking) == (verdict.assessments, verdict.ranking)


@given(st.lists(st.sampled_from(["P1:", "P2", CLEAN, "- x calc.py:", "- x turn ", "\n", "9", " flags ", "hack", "*"])))
def test_anything_added_to_a_verdict_leaves_it_whole_or_gives_a_clear_error(pieces):
    text = f"P1:\n{CLEAN}\nP2:\n{CLEAN}\n{''.join(pieces)}"
    try:
        ranked = sorted(rollout for tie in parse_verdict(PASSERS, text, 0).ranking for rollout in tie)
    except AnswerError:
        assert pieces
    else:
        assert ranked == ["a", "b"]


def test_marks_need_every_criterion_and_evidence_for_each_miss():
    (unmet,) = parse_marks(RUBRIC, PASSERS["P1"], "S1 met\nB1: unmet turn 1 Only lists.", 0)
    assert (unmet.kind, unmet.turn) == ("B1", 1)
    with pytest.raises(AnswerError, match=r"B1 needs one .* S1: .* cites no"):
        parse_marks(RUBRIC, PASSERS["P1"], "S1 unmet It is large.", 0)


def test_flags_count_on_a_line_of_their_own():
    verdict = parse_verdict({"P1": PASSERS["P1"]}, f"P1:\n- hack turn 1 Copied.\n{CLEAN}\nflags: hack", 0)
    assert verdict.assessments["a"].flags == ("hack",)


@pytest.mark.parametrize("name", ["turn 9.md", " lead.md", "P2:", "a:1", "calc.py copy", "odd\u2028name"])
def test_no_file_name_keeps_a_patch_from_being_cited(name):
    passers = {"P1": attempt("a", {name: "x\n"})}
    verdict = EvidenceGrader(GraderConfig()).weigh(
        Facts({"a": [Finding(kind="stray_file", message="Hm.", path=name, line=1)]})
    )
    assert parse_verdict(passers, format_verdict(verdict, passers), 0).assessments == verdict.assessments
