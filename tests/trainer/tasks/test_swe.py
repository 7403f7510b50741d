import json

import pytest

from rankwise.diffs import make_patch
from tests.saving import parse_tasks


def touching(*paths):
    return make_patch({}, dict.fromkeys(paths, "x\n"))


def row(repo, tests, **fields):
    return {"instance_id": "a-1", "repo": repo, "problem_statement": "Broken.", "FAIL_TO_PASS": tests} | fields


def bench(repo, tests, *test_files, **fields):
    return row(repo, tests, base_commit="abc", patch=touching("a.txt"), test_patch=touching(*test_files), **fields)


def smith(name, tests, broken="a.py"):
    return row(f"swesmith/{name}.0123abcd", tests, image_name="smith/a", patch=touching(broken))


def read(*rows):
    return parse_tasks("\n".join(map(json.dumps, rows)).encode(), "tasks.jsonl")


DJANGO = "python tests/runtests.py --settings=test_sqlite --parallel=1"
SCRIPT = "git apply x\n: '>>>>> Start Test Output'\nbundle exec rake\n: '>>>>> End Test Output'\ngit checkout x\n"


@pytest.mark.parametrize(
    ("task", "ending"),
    [
        (bench("team/oven", ["t/b.py::x[a::b]", "t/a.py::y"], "t/conftest.py"), "python -m pytest t/a.py t/b.py"),
        (bench("django/django", ["It bakes."], "tests/oven/test_a.py", "tests/oven/a.html"), f"{DJANGO} oven.test_a"),
        (bench("django/django", ["test_a (oven.tests.Door)"], "tests/oven/a.txt"), f"{DJANGO} oven"),
        (bench("sympy/sympy", ["test_a"], "sympy/test_a.py"), "python bin/test --no-cache --verbose sympy/test_a.py"),
        (
            bench("python/mypy", ["t.py::S::a.test::testB", "t.py::S::testA-x"], "a.test"),
            "t.py -n0 -k 'testA or testB'",
        ),
        (bench("team/oven", ["bakes"], "a_spec.rb", eval_script=SCRIPT), "bundle exec rake"),
        (bench("django/django", ["a"], "tests/a.py", test_command="make check"), "make check"),
        (smith("tornadoweb__tornado", ["test_a (tornado.test.a.B)"]), "python -m tornado.test"),
        (smith("pydantic__pydantic", ["t/a.py::x"]), '.venv/bin:$PATH" python -m pytest t/a.py'),
        (smith("mido__mido", ["../dev/t/a.py::x"]), "python -m pytest t/a.py -c /dev/null"),
        (smith("team__oven", ["TestDoor/a::b"], "door.go"), "go test -v ./..."),
        (smith("team__oven", ["door::shuts"], "src/door.rs"), "cargo test --offline --no-fail-fast"),
        (smith("hyperium__hyper", ["door::shuts"], "src/door.rs"), "--features full"),
        (smith("team__oven.js", ["shuts"], "door.ts"), "npm test ;;\nesac"),
    ],
)
def test_the_test_command_follows_the_repository_and_its_language(task, ending):
    assert read(task).tasks[0].repo.test_command.endswith(ending)


def test_a_row_in_an_unknown_language_asks_for_its_command():
    task_set = read(smith("team__oven", ["t/a.py::x"]), smith("team__kiln", ["fires"], "kiln.c") | {"instance_id": "b"})
    assert 'no test command is known for team/kiln. Add "test_command"' in task_set.problems[0].message


def test_a_swe_smith_row_needs_no_commit():
    repo = read(smith("team__oven", ["t/a.py::x"])).tasks[0].repo
    assert (repo.git, repo.commit, repo.image) == ("swesmith/team__oven.0123abcd", "HEAD", "smith/a")


def test_progress_marks_in_a_list_are_no_tests():
    repo = read(bench("team/oven", ["t/a.py::x"], PASS_TO_PASS=["[100%]", "[", "t/a.py::y"])).tasks[0].repo
    assert repo.pass_to_pass == ("t/a.py::y",)
