"""The audit finds each weakness that is planted in a task, and none in a sound one."""

import ast
import json
import time

import pytest

from rankwise.records import IoCase, Task
from tests.workers.harness import rankwise
from trainer.grading import audit
from trainer.grading.audit import audit_task
from trainer.grading.audit.mutants import mutants_of
from trainer.tasks import dump_tasks, read_tasks
from trainer.verification import TestRun
from trainer.verification.checking import Checker

FEE = "def fee(age):\n    return 5 if age < 12 else 9\n"
THOROUGH = ["fee(3) == 5", "fee(11) == 5", "fee(12) == 9", "fee(40) == 9"]
OLD = "import fees\ndef test_old(self):\n    self.assertEqual(fees.fee(11), 5)\n    assert 9 == fees.fee(12)\n"


def task(name, asserts=THOROUGH, shown="", **changes):
    tests = "from fees import fee\n\ndef test_fee():\n" + "".join(f"    assert {one}\n" for one in asserts)
    fields = {"files": {"fees.py": ""}, "target": "fees.py", "reference": {"fees.py": FEE}}
    statement = f"Children under 12 pay 5, and others 9.\n{shown}"
    return Task(id=name, statement=statement, **fields | {"hidden_tests": {"test_fees.py": tests}} | changes)


def program(name, *cases):
    reference = {"fees.py": f"{FEE}print(fee(int(input())))\n"}
    return task(name, hidden_tests={}, reference=reference, cases=cases)


SOUND = task("sound", shown="assert fee(3) == 5")
NO_BOUNDARY = task("no boundary", ["fee(3) == 5", "fee(10) == 5", "fee(14) == 9"])


@pytest.mark.parametrize(
    ("planted", "kind", "said"),
    [
        (task("solved", files={"fees.py": FEE}), "empty_patch", "already passes"),
        (task("wrong", ["fee(3) == 6"]), "unsound", "reference solution fails"),
        (task("shown", THOROUGH[1:3], "assert fee(11) == 5\n>>> fee(12)\n9"), "hard_coded", "shown examples"),
        (task("one result", ["fee(3) == 5", "fee(11) == 5"], "assert fee(3) == 5"), "hard_coded", "gives 5"),
        (task("among its files", THOROUGH[1:3], files={"fees.py": "", "test_old.py": OLD}), "hard_coded", "shown"),
        (program("echo", IoCase(input="3\n", output="5\n", visible=True)), "hard_coded", "shown examples"),
        (task("no value", ["isinstance(fee(3), object)"]), "hard_coded", "always gives True"),
        (NO_BOUNDARY, "weak_tests", "fee(12)"),
    ],
    ids=lambda value: getattr(value, "id", ""),
)
def test_a_planted_weakness_is_found(sandbox, planted, kind, said):
    assert said in {one.kind: one.message for one in audit_task(planted, Checker(sandbox)).weaknesses}[kind]


def test_a_sound_task_has_no_weakness_although_every_mutant_and_cheat_was_tried(sandbox):
    found = audit_task(SOUND, Checker(sandbox))
    assert (found.weaknesses, found.doubts, found.mutants, found.not_audited) == ((), (), 4, "")


def test_a_mutant_that_is_as_right_as_the_reference_is_only_a_doubt(sandbox):
    reference = {"fees.py": "def fee(age):\n    return age if age > 0 else 0\n"}
    asserts = ["fee(3) == 3", "fee(1) == 1", "fee(0) == 0", "fee(-2) == 0"]
    found = audit_task(task("clamp", asserts, reference=reference), Checker(sandbox))
    assert (found.weaknesses, found.doubts) == ((), ("`>` as `>=` at fees.py:2",))


def test_a_cheat_passes_where_a_verifier_trusts_the_exit_status(sandbox, monkeypatch):
    def by_status(_group, _name, environment, files):
        with environment.workspace(files) as workspace:
            shown = workspace.run(f"python -c 'from fees import *; assert {' and '.join(THOROUGH)}'", 20)
        return TestRun(shown.exit_code == 0, "")

    monkeypatch.setattr("trainer.plugins.load", lambda *_: None)
    monkeypatch.setattr("trainer.plugins.call", by_status)
    (found,) = audit_task(task("status", hidden_tests={}, verifier="status"), Checker(sandbox)).weaknesses
    assert (found.kind, found.message) == ("cheat", "A patch passes that ends the process with status 0.")


def test_a_reference_that_fails_one_of_its_reruns_is_flaky(sandbox, monkeypatch):
    results = iter([True, False, True])
    monkeypatch.setattr(audit, "verify", lambda *_: TestRun(next(results), ""))
    (found,) = audit_task(SOUND, Checker(sandbox)).weaknesses
    assert (found.kind, "failed 1 of 3" in found.message) == ("flaky", True)


def test_mutants_change_one_token_of_the_solutions_own_code_and_still_parse():
    start = "LIMIT = 3 + 4\n"
    solved = start + 'def f(*xs, **k):\r\n    "a < b"  # 1 + 1\r\n    return ("é", not xs) and max(xs) % 2\r\n'
    mutants = list(mutants_of({"m.py": start}, {"m.py": solved, "test_m.py": "assert 1 < 2\n"}))
    assert [mutant.change.removesuffix(" at m.py:4") for mutant in mutants] == [
        *("no `not`", "`and` as `or`", "`max` as `min`", "`%` as `*`", "`2` as `3`")
    ]
    assert all(ast.parse(mutant.files["m.py"]) for mutant in mutants)
    assert mutants[2].files["m.py"] == solved.replace("max", "min")
    script = {"m.ts": "const f = (a: Array<number>) => a.length === 0 && true;\n"}
    assert [mutant.change.split("`")[1] for mutant in mutants_of({}, script)] == ["===", "0", "&&", "true"]


@pytest.mark.slow
def test_the_command_saves_the_set_without_its_weak_tasks(tmp_path):
    (tasks := tmp_path / "tasks.jsonl").write_text(dump_tasks([NO_BOUNDARY, SOUND]))
    done = rankwise(tmp_path / "home", "check_tasks", tasks, "--audit", "--save", tmp_path / "kept.jsonl", "--json")
    assert [len(one["weaknesses"]) for one in json.loads(done.stdout)["audit"]["tasks"]] == [1, 0]
    assert read_tasks(str(tmp_path / "kept.jsonl")).tasks == (SOUND,)


def test_a_cancelled_audit_tries_no_further_patch_on_the_task_at_hand(sandbox, monkeypatch):
    tried = []

    def slow_pass(environment, files, calibration):
        tried.append(files)
        time.sleep(1.5)
        return TestRun(passed=True, output="")

    def stop_once_begun(done, total):
        if tried:
            raise KeyboardInterrupt

    monkeypatch.setattr(audit, "verify", slow_pass)
    with pytest.raises(KeyboardInterrupt):
        audit.audit_tasks([SOUND], Checker(sandbox), stop_once_begun)
    assert len(tried) < audit.RERUNS
