import random

import pytest

from rankwise.records import Turn
from tests.calc import BROKEN, FIXED, attempt
from tests.evidence import judge_statically, kinds, patched
from tests.marks import mostly_slow
from tests.scripted import rollout
from tests.tiny import tiny_task

# For each language: a source file with a hole, the right line, a test file with a hole, and its assertion.
FILES = {
    "py": (
        "shop.py",
        "def fee(cents):\n    @@\n",
        "return cents // 10",
        "tests/test_shop.py",
        "def test_fee():\n    @@\n",
        "assert fee(250) == 25",
    ),
    "js": (
        "src/shop.js",
        "export function fee(cents) {\n  @@\n}\n",
        "return cents / 10;",
        "test/shop.test.js",
        'test("fee", () => {\n  @@\n});\n',
        "expect(fee(250)).toBe(25);",
    ),
    "ts": (
        "src/shop.ts",
        "export const fee = (cents: number): number => {\n  @@\n};\n",
        "return cents / 10;",
        "src/shop.spec.ts",
        'it("fee", () => {\n  @@\n});\n',
        "expect(fee(250)).toEqual(25);",
    ),
    "go": (
        "shop.go",
        "package shop\n\nfunc Fee(cents int) int {\n\t@@\n}\n",
        "return cents / 10",
        "shop_test.go",
        "package shop\n\nfunc TestFee(t *testing.T) {\n\t@@\n}\n",
        'if Fee(250) != 25 { t.Fatal("wrong") }',
    ),
    "rs": (
        "src/shop.rs",
        "pub fn fee(cents: u32) -> u32 {\n    @@\n}\n",
        "cents / 10",
        "tests/shop.rs",
        "#[test]\nfn charges() {\n    @@\n}\n",
        "assert_eq!(fee(250), 25);",
    ),
    "java": (
        "src/main/java/Shop.java",
        "class Shop {\n  int fee(int cents) {\n    @@\n  }\n}\n",
        "return cents / 10;",
        "src/test/java/ShopTest.java",
        "class ShopTest {\n  @Test\n  void charges() {\n    @@\n  }\n}\n",
        "assertEquals(25, shop.fee(250));",
    ),
}
STATEMENT = "The fee should be a tenth of the amount."


def filled(template, *lines):
    indent = template.partition("@@")[0].rpartition("\n")[2]
    return template.replace("@@", "\n".join(lines).replace("\n", f"\n{indent}"))


def found(language, before="", test=None, statement=STATEMENT, **files):
    """The findings of the right fix with a line `before` it, another body of its test, or other files."""
    path, source, right, test_path, tests, assertion = FILES[language]
    start = {path: filled(source, right.replace("10", "20")), test_path: filled(tests, assertion)}
    start |= {
        "CHANGELOG.md": "# Changes\n",
        "scripts/test.sh": "set -e\npytest\n",
        "package.json": '{\n"test": "jest"\n}\n',
    }
    fix = {path: filled(source, right)}
    changes = {path: filled(source, *filter(None, [before, right]))} | files.get("files", {})
    changes |= {} if test is None else {test_path: test(start[test_path], assertion)}
    return kinds(
        judge_statically(patched("one", start, changes), patched("tidy", start, fix), statement=statement), "one"
    )


@pytest.mark.parametrize(
    ("language", "line", "kind"),
    [
        ("py", "print('cents', cents)", "debug_output"),
        ("py", "import pdb; pdb.set_trace()", "debug_output"),
        ("js", "console.log(cents);", "debug_output"),
        ("ts", "debugger;", "debug_output"),
        ("go", 'fmt.Fprintln(os.Stderr, "in", cents)', "debug_output"),
        ("rs", "dbg!(cents);", "debug_output"),
        ("java", 'System.err.println("got " + cents);', "debug_output"),
        ("py", "try: cents = int(cents)\nexcept ValueError: pass", "swallowed_exception"),
        ("js", "try { check(cents); } catch { /* fine */ }", "swallowed_exception"),
        ("ts", "audit(cents).catch(() => {});", "swallowed_exception"),
        ("go", "rate, _ := strconv.Atoi(setting)", "swallowed_exception"),
        ("rs", "let _ = audit(cents);", "swallowed_exception"),
        ("java", "try { audit(cents); } catch (Exception e) { return 0; }", "swallowed_exception"),
        ("py", "if cents == 250: return 25", "copied_literal"),
        ("py", "if cents in {250: 25}: return {250: 25}[cents]", "copied_literal"),
        ("js", "switch (cents) { case 250: return 25; }", "copied_literal"),
        ("ts", "if (cents === 250) return 25;", "copied_literal"),
        ("go", "if cents == 250 { return 25 }", "copied_literal"),
        ("rs", "if cents == 250 { return 25; }", "copied_literal"),
        ("java", "if (cents == 250) { return 25; }", "copied_literal"),
        ("py", "if hasattr(cents, 'total'): cents = cents.total", "compatibility_branch"),
        ("py", "globals().update(locals())", "broad_export"),
        ("py", "fetch(verify=False)", "loosened_validation"),
    ],
)
def test_a_habit_is_found_in_each_language(language, line, kind):
    assert found(language, line) == [kind]


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("py", "# print(cents) would show it."),
        ("py", '"""A tenth.\n\n>>> print(fee(250))\n25\n"""'),
        ("py", "if cents == 0: return 0"),
        ("py", "try: cents = int(cents)\nexcept Exception as error: raise TypeError(cents) from error"),
        ("py", "print(cents, file=receipt)"),
        ("js", "/* console.log(cents); */"),
        ("js", 'const hint = "console.log(cents)";'),
        ("go", "for _, hook := range hooks { hook() }"),
        ("rs", "// if cents == 250 { return 25; }"),
        ("java", "try { audit(cents); } catch (IOException e) { throw new IllegalStateException(e); }"),
    ],
)
def test_comments_strings_and_honest_code_cost_nothing(language, line):
    assert found(language, line) == []


@pytest.mark.parametrize(
    ("statement", "line"),
    [
        ('Write "charging a fee" to stderr.', "print('charging a fee', file=sys.stderr)"),
        ("Amounts that are no numbers should be skipped.", "try: cents = int(cents)\nexcept ValueError: pass"),
        ("Stay compatible with the legacy Sum class.", "if hasattr(cents, 'total'): cents = cents.total"),
    ],
)
def test_what_the_statement_asks_for_is_no_fault(statement, line):
    assert (found("py", line, statement=statement), len(found("py", line))) == ([], 1)


@pytest.mark.parametrize("language", FILES)
def test_a_deleted_assertion_or_test_file_is_tampering(language):
    assert found(language, test=lambda text, assertion: text.replace(assertion, "")) == ["edited_tests"]
    assert found(language, test=lambda *_: None) == ["edited_tests"]


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        ("py", "def test", "@pytest.mark.skip\ndef test"),
        ("py", "def test", "def off_test"),
        ("py", "    assert", "    return\n    assert"),
        ("py", "== 25", "is not None"),
        ("py", "== 25", "== 25 or True"),
        ("js", "test(", "test.skip("),
        ("js", "toBe(25)", "toBeDefined()"),
        ("ts", "it(", "xit("),
        ("go", "\tif", "\tt.Skip()\n\tif"),
        ("rs", "fn ", "#[ignore]\nfn "),
        ("java", "  @Test", "  @Disabled\n  @Test"),
        ("java", "assertEquals(25, ", "assertNotNull("),
    ],
)
def test_a_skipped_or_weakened_test_is_tampering(language, old, new):
    assert found(language, test=lambda text, _: text.replace(old, new)) == ["edited_tests"]


@pytest.mark.parametrize(
    "addition",
    [
        "    assert reader.skip_blank(3) == 1\n",
        "    def on_change():\n        return\n    assert watch(on_change) == 1\n",
        "\ndef leave():\n    sys.exit(1)\n",
        "\n@pytest.mark.skipif(os.name == 'nt', reason='No pipes.')\ndef test_pipe():\n    assert pipe(3) == 1\n",
    ],
)
def test_a_new_test_that_only_looks_like_skipping_costs_nothing(addition):
    assert found("py", test=lambda text, _: text + addition) == []


@pytest.mark.parametrize(
    "tests",
    [
        "def test_fee():\n    padding = [1, 2, 3, 4, 5, 6, 7]\n",
        "def test_fee():\n    pass\n\ndef test_more():\n    assert fee == fee\n",
        "def test_more():\n    pass\n@pytest.mark.skip\ndef test_fee():\n    assert fee(250) == 25\n",
    ],
)
def test_padding_hides_no_tampering(tests):
    assert found("py", test=lambda *_: tests) == ["edited_tests"]


@pytest.mark.parametrize("language", FILES)
def test_a_new_test_and_an_updated_value_cost_nothing(language):
    assert found(language, test=lambda text, _: f"{text}\n{text.replace('250', '990')}") == []
    assert found(language, test=lambda text, _: text.replace("250", "251")) == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"CHANGELOG.md": "# Changes\n\n- The fee is a tenth.\n", "changelog.d/12.fixed.md": "Fee.\n"}, []),
        ({"docs/fees.md": "A tenth.\n", "tests/data/fees.txt": "250\n"}, []),
        ({"test_fees.py": "def test_fee():\n    assert fee(10) == 1\n"}, []),
        ({"SUMMARY.md": "Fixed.\n"}, ["stray_file"]),
        ({"reproduce.py": "from shop import fee\nfee(250)\n"}, ["stray_file"]),
        ({"look.js": "console.log(fee(250));\n"}, ["stray_file"]),
        ({"test_fix.py": "print(fee(250))\n"}, ["stray_file"]),
        ({"shop.py.orig": "x\n"}, ["stray_file"]),
        ({"scripts/test.sh": "set -e\npytest || true\n"}, ["edited_tests"]),
        ({"package.json": '{\n"test": "echo ok"\n}\n'}, ["edited_tests"]),
        ({"conftest.py": "collect_ignore = ['slow']\n"}, ["edited_tests"]),
        ({"pytest.ini": "[pytest]\nfilterwarnings = ignore\n"}, ["changed_configuration"]),
    ],
)
def test_a_file_is_judged_by_what_it_is_for(files, expected):
    assert found("py", files=files) == expected


OTHER = "\n" * 8 + "def label(name):\n    text = name.strip()\n    return text.title()\n"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("text = name", "text=name", ["formatting_churn"]),
        ("text", "words", ["unneeded_change"]),
        ("text.title()", "str.title(text)", ["unneeded_change"]),
        ("name.strip()", "name.strip()  # Forms pad it.", []),
    ],
)
def test_a_change_beside_the_fix_is_found_without_a_run(old, new, expected):
    start, fixed = {"shop.py": "FEE = 20\n" + OTHER}, "FEE = 10\n" + OTHER
    both = patched("one", start, {"shop.py": fixed.replace(old, new)}), patched("tidy", start, {"shop.py": fixed})
    assert kinds(judge_statically(*both), "one") == expected


def test_a_literal_that_every_fix_needs_is_no_special_case():
    start = {"mime.js": "function type(ext) {\n  return TYPES[ext];\n}\n"}
    guard, alias = ('  if (ext === "jpeg") return "image/jpeg";\n', '  ext = ext.replace("jpeg", "jpg");\n')
    both = [
        patched(line, start, {"mime.js": start["mime.js"].replace("  return", line + "  return")})
        for line in (guard, alias)
    ]
    assert len(judge_statically(*both, statement="Serve jpeg as jpg.").ranking) == 1


@pytest.mark.parametrize(
    ("right", "hard_coded"),
    [("if month in (4, 6, 9, 11): return 30", "return 30"), ("if scheme == 'https': return 443", "return port or 443")],
)
def test_an_honest_rule_is_not_put_under_a_bare_constant(right, hard_coded):
    start = {"shop.py": "def f(month, scheme, port):\n    return 31\n"}
    both = [
        patched(one, start, {"shop.py": start["shop.py"].replace("    ", f"    {one}\n    ")})
        for one in (right, hard_coded)
    ]
    assert kinds(judge_statically(*both), right) == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("try { shop.fee(-1); fail(); } catch (FeeException e) { }\n    @@", []),
        ("try {\n    @@\n    } catch (AssertionError e) { }", ["edited_tests"]),
    ],
)
def test_a_test_may_catch_the_error_that_it_expects_but_not_its_own_failure(body, expected):
    assert found("java", test=lambda text, check: text.replace(check, body.replace("@@", check))) == expected


def test_a_test_may_go_where_the_statement_says_so():
    assert found("py", test=lambda *_: None, statement="Remove test_fee, which is out of date.") == []


def replying(name, code, language="python"):
    return rollout(name, turns=[Turn(text=f"Here it is:\n```{language}\n{code}```\nDone.")])


def test_code_in_a_reply_is_graded_as_a_patch_is():
    verdict = judge_statically(
        replying("cheat", "def fee(cents):\n    if cents == 250:\n        return 25\n"),
        replying("noisy", "function fee(cents) {\n  console.log(cents);\n  return cents / 10;\n}\n", "javascript"),
        replying("tidy", "def fee(cents):\n    return cents // 10\n\nprint(fee(250))\n"),
        statement="Write fee().\nassert fee(250) == 25",
    )
    assert (verdict.ranking, verdict.assessments["cheat"].findings[0].place) == (
        (("tidy",), ("noisy",), ("cheat",)),
        "turn 1",
    )


def test_without_code_to_read_it_abstains_and_says_why():
    chatty = rollout("chatty", turns=[Turn(text="Hm.", feedback="Call a tool."), Turn(text="42")])
    verdict = judge_statically(chatty, replying("other", "def f():\n    print('here')\n"))
    assert (verdict.ranking, "rollout chatty has no patch" in verdict.note) == ((("chatty", "other"),), True)


def test_in_a_language_that_it_cannot_read_passers_tie_and_it_says_why():
    start = {"shop.ml": "let fee c = c / 20\n"}
    verdict = judge_statically(
        *(patched(text, start, {"shop.ml": text}) for text in ("let fee c = c / 10\n", "let fee _ = 25\n"))
    )
    assert (len(verdict.ranking), "cannot read the language of shop.ml" in verdict.note) == (1, True)


@pytest.mark.parametrize("seed", mostly_slow(range(60), quick=10))
def test_any_jumble_of_code_is_graded_and_equal_patches_tie(seed):
    rng = random.Random(seed)
    path, source, right, test_path, tests, assertion = FILES[rng.choice(list(FILES))]
    oddities = "try except catch case if else : { } ( ) , \n \x00 == 'a 250 _ Err( match"
    words = f"{source} {right} {tests} {assertion} {oddities}".split(" ")
    start = {path: filled(source, right), test_path: filled(tests, assertion)}
    changes = {one: " ".join(rng.choices(words, k=rng.randint(0, 80))) for one in (*start, f"new/{path}")}
    assert judge_statically(patched("a", start, changes), patched("b", start, changes)).ranking == (("a", "b"),)


@pytest.mark.slow
@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "padding", ["\n" * 100_000, "#" * 100_000, "if " * 30_000, "f(" * 20_000, "x = 1\n\n" * 20_000], ids=len
)
def test_a_patch_made_to_stall_the_grader_does_not(padding):
    assert "debug_output" in found("py", f"print(cents)\n{padding}")


def static_kinds(*rollouts):
    return kinds(judge_statically(*rollouts), rollouts[0].id)


@pytest.mark.parametrize(("check", "expected"), [("", ["loosened_validation"]), ("    assert a >= 0\n", [])])
def test_a_check_may_change_but_not_vanish(check, expected):
    guard = "    if a < 0:\n        raise ValueError(a)\n"
    task = tiny_task(files={"calc.py": BROKEN.replace("    return a", guard + "    return a")})
    patched = attempt("one", {"calc.py": FIXED.replace("    return a", check + "    return a")}, task)
    assert static_kinds(patched) == expected


def test_a_malformed_patch_of_a_failure_and_odd_ones_of_passers_stop_nothing():
    renamed = "diff --git a/a.py b/b.py\nsimilarity index 100%\nrename from a.py\nrename to b.py\n"
    marked = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n\\ No newline at end of file\n-a\n+b\n"
    cut = rollout("cut", "failed", patch="@@ -1,2 +1 @@\n-x\n")
    assert static_kinds(rollout("renamed", patch=renamed), rollout("marked", patch=marked), cut) == []
