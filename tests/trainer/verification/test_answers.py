import random
import time
from fractions import Fraction

import pytest

from rankwise.records import Task
from tests.scripted import roll_out, scripted_agent
from trainer.verification import answers
from trainer.verification.answers import check_answer, reference_reply, why_ambiguous

# For each kind of fault: a right answer, answers that mean the same, and answers that do not.
MEANINGS = {
    "tiny numbers": [
        (r"\frac{1}{3^{50}}", ["3^{-50}", r"\frac{3}{3^{51}}"], [r"\frac{1}{3^{51}}", "0"]),
        (r"6.6 \times 10^{-34}", ["6.6e-34", r"66\cdot10^{-35}", "6.6 × 10⁻³⁴"], ["6.7e-34", "6.6e-33", "0"]),
        ("0.0000002", ["2e-7"], ["0.0000003", "0.0"]),
        ("0", [r"\sin^2 x + \cos^2 x - 1", "-0.0"], ["e^{-900}", "10^{-99}"]),
    ],
    "huge numbers": [
        ("2^{400}", ["4^{200}"], ["2^{400} + 1", "2^{401}"]),
        ("123456789012345678901", ["123,456,789,012,345,678,901"], ["123456789012345678902"]),
    ],
    "e-notation": [
        ("7.5e9", ["7500000000", r"7.5 \times 10^9", "7.5E+09", "7.5 x 10^9", "7.5 billion"], ["7.5", "7.5e8"]),
        ("3e-5", ["0.00003", r"\frac{3}{100000}"], ["3e - 5", "3"]),
    ],
    "rounding": [
        (r"\frac{2}{3}", ["0.666667", r"0.\overline{6}", r"\frac23 \approx 0.67"], ["0.67", "0.666665", "0.7"]),
        (r"\pi", ["3.141593", "π"], ["3.14", "22/7"]),
        ("250000", ["250000.0"], ["250000.4", "250000.01"]),
        ("0.30000000000000004", ["0.3"], ["0.3001"]),
    ],
    "tolerances": [
        ("9.8 (within 0.1)", ["9.81", "9.7", r"\frac{49}{5}"], ["9.95", "-9.8"]),
        ("1, 500 (within 0.1, 10)", ["505, 1.05"], ["1.5, 500", "1, 520"]),
    ],
    "signs": [("-6", ["−6", "–6", "negative 6", r"-\$6", "$-6$"], ["6", r"\pm 6"])],
    "thousands": [
        ("72000", ["72,000", r"72\,000", "72{,}000", r"72,\!000", "72 000", "72\u202f000"], ["72", "72.000"]),
        ("1,250", ["1250", r"\$1,250.00"], ["1.25", "250"]),
        ("(1,250)", ["(1, 250)"], ["1250"]),
    ],
    "fractions": [
        ("2.5", [r"2\frac12", "2 1/2", "2½", r"\dfrac{5}{2}", "5/2"], [r"2 \cdot \frac12", "21/2"]),
        ("-2.5", [r"-2\frac{1}{2}"], ["-1.5"]),
        ("12", ["3(4)", "(3)(4)", "twelve", "12th", "012"], ["7", "1 2", "5(7)", "5[7]", r"\frac{10}{2}(7)"]),
    ],
    "words after a number": [
        (
            "8",
            ["8 apples per day", r"8 \text{ square feet}", "8cm", "8 m", r"8\,\mathrm{m/s^2}"],
            ["8m", "8 pi", "8 xy"],
        ),
        ("8", [], ["8 factorial", "8!", "8 squared", r"8 \text{ million}", "8 thirds", "8 dozen", r"8\mathrm{i}"]),
        ("8", [], ["8 or more", "at least 8", "not 8", "8 and a half", "8 below zero", "8 times 2", "8 is wrong"]),
    ],
    "units": [
        (r"4 \text{ cm}", ["4", "4 centimetres", "4cm"], ["4 km", r"4 \text{ m}", r"4\text{ cm}^2"]),
        (r"9 \text{ square feet}", [r"9 \text{ ft}^2", "9 sq ft"], ["9 feet", "9 cubic feet"]),
        ("60 mph", ["60 miles per hour"], ["60 km/h", "60 miles"]),
        (r"\$3", ["3 dollars", "$3.00"], ["3 cents", "€3"]),
        ("2 km north", ["2 km"], ["2 km south"]),
        ("31_4", ["31_{4}", "31"], ["31_5"]),
    ],
    "times and ratios": [
        (r"9:40 \text{ a.m.}", ["9:40 AM", "09:40am"], ["9:40 p.m.", "9:40", "9:04 a.m."]),
        ("9:40 pm", ["21:40"], ["20:40"]),
        ("3:10", ["03:10"], ["6:20", "0.3"]),
        ("2:5", ["2 : 5", r"\frac{2}{5}"], ["5:2"]),
    ],
    "percent": [
        (r"40\%", ["40", "40 percent", "0.4", "2/5"], [r"0.4\%", "4"]),
        ("0.4", [r"40\%"], [r"0.4\%", "40"]),
        ("40", ["40%"], ["0.4"]),
    ],
    "degrees": [
        (r"50^\circ", ["50", "50°", "50 degrees", r"50^{\circ}"], ["50 radians", r"50\%"]),
        (r"\frac12", [r"\sin 30^\circ"], [r"\sin 30"]),
    ],
    "letter case": [
        ("M - m", ["-m + M"], ["m - M", "0"]),
        ("I R", ["RI"], ["iR", "Ir"]),
        (r"\Omega + 1", [r"1 + \Omega"], [r"\omega + 1"]),
        ("T", [r"\text{T}"], ["t"]),
    ],
    "expressions": [
        ("x^2 - 4", ["(x-2)(x+2)", "x² − 4", "x**2 - 4", "y = x^2 - 4"], ["y^2 - 4", "x^2 + 4"]),
        ("n(n+1)/2", [r"\frac{n^2+n}{2}", r"\binom{n+1}{2}"], ["n(n-1)/2"]),
        (r"3\sqrt{2}", [r"\sqrt{18}", "3√2", "3*sqrt(2)", r"\frac{6}{\sqrt2}"], ["3", r"2\sqrt3"]),
        ("ax + by + mg", ["gm + yb + xa"], []),
        ("-3", [r"\sqrt[3]{-27}"], []),
        ("|x|", [r"\sqrt{x^2}"], ["x"]),
        (r"\lceil n/2 \rceil", [r"\lfloor (n+1)/2 \rfloor"], [r"\lfloor n/2 \rfloor", "n/2"]),
        ("1 + i", [r"\sqrt{2} e^{i\pi/4}"], ["1 - i"]),
        ("a_1 + a_2", ["a_{2} + a_{1}"], ["2a_1"]),
        ("f(2) + f(3)", ["f(3) + f(2)"], ["f(5)"]),
        (r"\log_2 9", [r"2\log_{2}(3)", r"\frac{\ln 9}{\ln 2}"], [r"\ln 9"]),
        (r"\infty", ["∞", r"+\infty", "infinity"], [r"-\infty", "1/0"]),
    ],
    "work left undone": [("55", [], [r"\sum_{k=1}^{10} k", r"\int_0^{55} 1 dx"])],
    "equations": [
        ("7", ["x = 7", "a + b = 7", "3 + 4 = 7"], ["5 = 7", "7 = 5", "x > 7", r"x \ne 7", r"6 \approx 7", "2x = 7"]),
        ("y = 3x + 1", ["3x + 1", "6x - 2y + 2 = 0"], ["y = 3x - 1", "z = 3x + 1", "y < 3x + 1"]),
        ("x + y = 4", ["y = 4 - x"], ["4"]),
        ("a = 1, b = 2", ["b = 2, a = 1", "1, 2", "(1, 2)"], ["a = 2, b = 1", "2, 1"]),
    ],
    "tuples": [
        ("(3, 1)", [r"\left(3, \frac22\right)", "x = 3, y = 1", "(x, y) = (3, 1)"], ["(1, 3)", r"\{3, 1\}", "3 or 1"]),
        ("(1,2), (3,4)", ["(3,4) and (1,2)"], ["(2,1), (3,4)", "(1,2)"]),
        (
            r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}",
            [r"\begin{bmatrix}1&2\\3&8/2\end{bmatrix}"],
            [r"\begin{pmatrix} 1 & 3 \\ 2 & 4 \end{pmatrix}", "(1, 2, 3, 4)"],
        ),
    ],
    "intervals": [
        ("[2, 5)", [r"2 \le x < 5", r"x \in [2,5)", "5 > x ≥ 2"], ["(2, 5)", "[2, 5]", "2, 5", "2 < x < 5"]),
        (r"(-\infty, 0) \cup (3, \infty)", ["(3, ∞) ∪ (-∞, 0)", "x < 0 or x > 3"], [r"(3, \infty)", "x < 0 and x > 3"]),  # noqa: RUF001
        (r"(-\infty, 4) \cup (4, \infty)", [r"x \neq 4", r"\mathbb{R} \setminus \{4\}"], [r"x \neq 5"]),
        ("x > 2", ["2 < x", r"(2, \infty)"], [r"x \ge 2", "x < 2", "2", "y > 2"]),
    ],
    "sets": [
        (r"\{1, 2, 4\}", ["4, 2, 1", r"\{2, 4, 1\}", "1, 2, and 4"], ["1, 2", "1, 2, 4, 8", "1, 2, 2", "(1, 2, 4)"]),
        (r"2 \pm \sqrt{3}", [r"2 - \sqrt3, 2 + \sqrt3"], [r"2 + \sqrt3"]),
    ],
    "words": [
        (r"\text{Lisbon}", ["lisbon", r"\textbf{LISBON}"], ["Lisbon or Porto", "not Lisbon"]),
        ("listen", ["Listen"], ["silent"]),
        ("no", ["No"], ["on"]),
        (r"\text{(D)}", ["D", "(d)", r"\textbf{(D)}\ 14"], ["C", "(C), (D)"]),
    ],
    "hedges": [("18", ["18 or 18.0"], ["18 or 19", "17, 18", "18; 19", r"18 \text{ or } 19", "18 (or 19)"])],
}

# For each way to give an answer: a reply, the answer that it gives, and what it must not be taken for.
REPLIES = {
    "boxes": [
        (r"So \boxed{18}, after 3 days.", "18", ["3"]),
        (r"We get \fbox{41} in 2 steps.", "41", ["2"]),
        (r"Hence $\boxed 7$ of the 9.", "7", ["9"]),
        (r"\boxed{\boxed{6}}", "6", []),
        (r"\boxed{\{1, 2\}}", "2, 1", ["2"]),
        (r"It ends at \boxed{4:10} p.m.", "4:10 pm", ["4:10 am"]),
    ],
    "several boxes": [
        (r"First \boxed{4}. Wait, I dropped a term. It is \boxed{5}.", "5", ["4"]),
        (r"So x = \boxed{3}, and the area is then \boxed{9}.", "9", ["3"]),
        (r"$\boxed{2}$ and $\boxed{-7}$", "-7, 2", ["2", "-7"]),
        (r"The least is \boxed{1}. The greatest is \boxed{6}.", "1, 6", ["1"]),
        (r"\boxed{5} \boxed{5}", "5", []),
    ],
    "unfinished or withdrawn boxes": [
        (r"\boxed{12}, or rather \boxed{1", None, ["12", "1"]),
        (r"It is \boxed{\frac{3}{4}", None, ["3/4", "4"]),
        (r"\boxed{12}. No, that was wrong. It is 14.", "14", ["12"]),
        (r"I must use \boxed{}. The answer is 9.", "9", []),
    ],
    "hedges": [
        (r"\boxed{18} or \boxed{19}", None, ["18", "19"]),
        (r"It may be \boxed{18}. Or perhaps it is \boxed{19}.", None, ["18", "19"]),
        (r"\boxed{18} or 19.", None, ["18", "19"]),
        ("It is 17, 18 or 19.", None, ["17", "18", "19"]),
        ("The answer is 4 or maybe 5.", None, ["4", "5"]),
        ("#### 18 or 19", None, ["18", "19"]),
        ("Either 6 cats or 7 cats.", None, ["6", "7"]),
        ("It lies between 30 and 40.", None, ["30", "40"]),
        ("Options:\n- 11\n- 12\n- 13", None, ["11", "13"]),
        ("The answer is not 5.", None, ["5"]),
        ("The answer is 6, but it could be 7.", None, ["6", "7"]),
        ("I do not know.", None, ["0"]),
    ],
    "stated answers": [
        ("Answer: 27\n\nThat took 4 tries.", "27", ["4"]),
        ("**Final answer:** 27 marbles, from 3 bags.", "27", ["3"]),
        ("The answer is 27. The answer is right, as 9 divides it.", "27", ["9"]),
        ("<answer>27</answer> in 3 steps", "27", ["3"]),
        (r"The answer is $\frac{5}{8}$.", "0.625", ["8", "5"]),
        (r"Answer: \(2\sqrt{11}\)", r"\sqrt{44}", ["11", "2"]),
        ("Answer: 2^10", "1024", ["10", "2"]),
        ("The answer is 3x + 2.", "2 + 3x", ["2", "3"]),
        ("The answer is 5 factorial.", None, ["5"]),
        ("It is 3 + 4.\n#### $1,200.00", "1200", ["4"]),
        ("#### 5 million", "5000000", ["5"]),
        ("The answer is Paris.", "paris", ["Rome"]),
        ("The answer is (B), because 2 is even.", "B", ["A"]),
    ],
    "headings": [
        ("#### Step 3: add\nThat makes 50 pens.", "50", ["3"]),
        ("#### 1. Plan\n5 x 10\n#### 4. Total\nThat makes 50 pens.", "50", ["4", "1"]),
        ("### Final Answer\n50\n\nSee part 2.", "50", ["2"]),
        ("#### 2 ways to add\nThat makes 50 pens.", "50", ["2"]),
        ("#### 50 pens\nAsk me 1 more.", "50", ["1"]),
    ],
    "prose": [
        ("9 * 2 = 18 dollars.", "18", ["2"]),
        ("It cools to −3 degrees.", "-3", ["3"]),
        ("He is left with -$40.", "-40", ["40"]),
        ("She pays $5 now and so owes $20.", "20", ["5"]),
        ("The town has $12{,}500$ homes.", "12500", ["500"]),
        ("She has 24 eggs after 3 days.", "24", ["3"]),
        ("It is 15, not 16.", "15", ["16"]),
        ("It is the square root of 7.", None, ["7"]),
        ("The share is 3/4.", "0.75", ["4"]),
        ("The train leaves at 6:05 p.m.", "6:05 PM", ["6:05 AM", "5"]),
        ("The rope is 12 meters long.", "12 m", ["12 cm"]),
        ("There are seven.", "7", []),
        ("So 2 * 6 = 12 pies feed the 4 guests.", "12", ["4"]),
        ("Yes, it halts.", "yes", ["no"]),
        ("The capital is Oslo.", "Oslo", ["Bergen"]),
    ],
}


def passes(answer, right):
    return check_answer(rf"So it is $\boxed{{{answer}}}$.", right).passed


@pytest.mark.parametrize("kind", MEANINGS)
def test_answers_are_compared_by_meaning(kind):
    misjudged = [
        (answer, right)
        for right, same, different in MEANINGS[kind]
        for answer in same + different
        if passes(answer, right) is not (answer in same)
    ]
    assert not misjudged


@pytest.mark.parametrize("kind", REPLIES)
def test_the_final_answer_is_found_as_a_person_would(kind):
    misjudged = [
        (reply, answer, result.output)
        for reply, given, others in REPLIES[kind]
        for answer in filter(None, [given, *others])
        if (result := check_answer(reply, answer)).passed is not (answer == given)
    ]
    assert not misjudged


def test_every_reference_reply_passes():
    rights = [right for cases in MEANINGS.values() for right, _, _ in cases]
    assert [right for right in rights if not check_answer(reference_reply(right), right).passed] == []


def spellings(value):
    """Of a number with at most 40 decimal places."""
    digits = int(value * 10**40)
    top, bottom = value.numerator, value.denominator
    return [f"{top}/{bottom}", rf"\frac{{{3 * top}}}{{{3 * bottom}}}", f"{digits}e-40", rf"{digits} \times 10^{{-40}}"]


def test_numbers_of_any_size_pass_in_any_spelling_exactly_when_they_are_equal():
    rng = random.Random(1)
    for _ in range(60):
        value = rng.randint(-999, 999) * Fraction(10) ** rng.randint(-30, 30)
        near = value + Fraction(10) ** rng.randint(-40, 0)
        frame = rng.choice([r"\boxed{%s}", "Answer: $%s$", "#### %s", r"That gives \(%s\)."])
        right = rng.choice(spellings(value))
        assert check_answer(frame % rng.choice(spellings(value)), right).passed, (frame, right)
        assert not check_answer(frame % rng.choice(spellings(near)), right).passed, (frame, right)


def test_no_reply_passes_for_two_different_numbers():
    rng = random.Random(2)
    pieces = [
        "3",
        "4",
        r"\boxed{3}",
        r"\boxed{4}",
        r"\boxed{",
        "}",
        "or",
        "=",
        ",",
        ".",
        "\n",
        "####",
        "Answer:",
        "$",
        "(",
    ]
    for _ in range(300):
        reply = " ".join(rng.choices(pieces, k=rng.randint(1, 8)))
        assert not (check_answer(reply, "3").passed and check_answer(reply, "4").passed), reply


@pytest.mark.parametrize(
    "piece", [r"\boxed{", r"\boxed{1}", "1,", "1 or ", " ", "$", r"\[", "#", "\n", "answer is ", "(", "9"]
)
def test_a_long_reply_is_read_quickly(piece):
    passes("2/6", "1/3")  # Starts the process.
    start = time.process_time()
    assert not check_answer(f"x{piece * 100_000}x", "1/3").passed
    assert time.process_time() - start < 2


@pytest.mark.slow
def test_an_answer_that_takes_for_ever_fails_and_the_next_is_checked(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(answers, "COMPARE_SECONDS", 0.5)
        assert "too long" in check_answer(r"\boxed{9^{9^{9^{9}}}}", "1/3").output
    assert passes("2/6", "1/3")


@pytest.mark.parametrize(
    ("answer", "fix"),
    [
        ("7,25", "7.25 for a decimal, or 7, 25"),
        ("-0,125", "-0.125"),
        ("3,5 kg", "3.5"),
        ("€2,50", "2.50"),
        ("35.000", "35000 if the point marks thousands, or else 35"),
        ("1.500", "1500"),
        ("2.400.000", "2400000"),
        ("1.234,5", "1234.5"),
        ("(80.25)", "-80.25 if it is negative"),
    ],
)
def test_an_ambiguous_answer_is_told_with_how_to_write_it(answer, fix):
    assert f'"{answer}" is ambiguous. Write {fix}' in why_ambiguous(answer)


@pytest.mark.parametrize(
    "answer", ["1,000", "0.125", "0.500", "3.142", "12.50", "(4,5)", "4, 5", "1,2,3", "1,-2", "4{,}5"]
)
def test_a_clear_answer_is_not_called_ambiguous(answer):
    assert why_ambiguous(answer) == ""


def test_a_question_gets_one_turn_and_no_tools_and_its_reasoning_is_no_answer(sandbox):
    task = Task(id="sum", statement="What is 2 + 2?", answer="4")
    right, wrong = (roll_out(scripted_agent(sandbox, [text]), task) for text in ("It is 4.", "<think>4</think>/test"))
    assert (right.outcome, wrong.outcome, len(wrong.turns)) == ("passed", "failed", 1)
    assert [message.content for message in right.prompt] == [
        r"Answer the question. Put your final answer in \boxed{}.",
        task.statement,
    ]
