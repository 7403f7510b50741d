import json
import shutil
from pathlib import Path

import pytest

from rankwise.diffs import make_patch
from tests.trainer.making.projects import write
from tests.trainer.making.test_bugs import project_of
from trainer.environments.sandbox.view import make_bare_environment
from trainer.environments.task_environment import open_environment
from trainer.environments.workspace import Workspace
from trainer.making.candidates import UnfitCandidateError
from trainer.making.leaks import Copies, check_for_leaks

FUNCTION = """\
function describe(order, options) {
  const count = order.items.length;
  if (count > options.limit) return "many items";
  return order.customer.name.trim() + " bought " + count;
}
"""
REST = """\
function ship(order) {
  const address = order.address.street.toUpperCase();
  return post.send(address, order.weight.grams, "express delivery").tracking.number;
}
module.exports = { describe: describe, ship: ship };
"""
RIGHT = FUNCTION + REST
WRONG = RIGHT.replace("count >", "count >=")
MINIFIED = (
    'function d(e,t){var n=e.items.length;return n>t.limit?"many items":e.customer.name.trim()+" bought "+n}'
    'function s(e){var t=e.address.street.toUpperCase();return post.send(t,e.weight.grams,"express delivery")'
    ".tracking.number}module.exports={describe:d,ship:s};"
)
COPIES = {
    "dist/shop.min.js": MINIFIED,
    "dist/huge.js": "/* padding */" * 100_000 + MINIFIED,
    "shop.js.map": json.dumps({"sourcesContent": [RIGHT]}),
    "vendor/shop/index.js": RIGHT.replace("  ", "\t").replace('"', "'"),
    "src/shop.js.old": RIGHT,
    "docs/guide.md": f"It is short:\n\n```js\n{FUNCTION}```\n",
    "CHANGELOG.md": "- Now:\n" + "".join(f"  > {line}\n" for line in FUNCTION.splitlines()[1:3]),
}
HARMLESS = {
    "README.md": "Call `describe(order, options)` or `ship(order)`.\n",
    "docs/shipping.md": REST,
    "src/cart.js": "module.exports = (order) => order.items.length;\n",
    "index.d.ts": "export function describe(order: Order, options: Options): string;\n",
}


def opened(project, sandbox, left_out=()):
    patch = make_patch({"src/shop.js": RIGHT}, {"src/shop.js": WRONG})
    repo = project.base.repo.model_copy(update={"setup_patch": patch, "left_out": left_out})
    return open_environment(project.base.model_copy(update={"repo": repo}), sandbox)


def test_copies_are_left_out_and_the_workspace_then_holds_the_answer_nowhere(tmp_path, sandbox):
    write(tmp_path, {"src/shop.js": RIGHT, "dist/huge.js": COPIES["dist/huge.js"]})
    for kind in ("zip", "gztar"):
        shutil.make_archive(tmp_path / "release", kind, tmp_path / "src")
    small = {path: text for path, text in COPIES.items() if path != "dist/huge.js"}
    project = project_of(tmp_path, {"src/shop.js": RIGHT, **small, **HARMLESS}, ["src/shop.js"])
    left_out = Copies(project).to_leave_out("src/shop.js", WRONG)
    assert set(left_out) == {*COPIES, "release.zip", "release.tar.gz"}

    check_for_leaks(environment := opened(project, sandbox, left_out))
    with environment.workspace(environment.task.repository) as workspace:
        everything = workspace.run("git cat-file --batch-all-objects --batch; cat $(git ls-files)", 30).output
        assert "count >= options" in everything
        assert "count > options" not in everything
        assert "n>t.limit" not in everything


@pytest.mark.parametrize("path", ["shop.js.map", "docs/guide.md", "CHANGELOG.md", "vendor/shop/index.js"])
def test_a_start_that_quotes_the_answer_is_refused(tmp_path, sandbox, path):
    project = project_of(tmp_path, {"src/shop.js": RIGHT, path: COPIES[path]}, ["src/shop.js"])
    with pytest.raises(UnfitCandidateError, match=f"{path} holds the right code of src/shop.js"):
        check_for_leaks(opened(project, sandbox))


def test_a_copy_that_the_tests_run_stays_and_so_refuses_the_candidate(tmp_path, sandbox):
    files = {"src/shop.js": RIGHT, "dist/shop.min.js": MINIFIED}
    project = project_of(tmp_path, files, list(files))
    assert Copies(project).to_leave_out("src/shop.js", WRONG) == ()
    with pytest.raises(UnfitCandidateError, match=r"dist/shop\.min\.js holds"):
        check_for_leaks(opened(project, sandbox))


def test_the_systems_python_packages_cannot_be_read_from_a_repositorys_own_environment(tmp_path, sandbox):
    if not (module := next(Path("/usr").glob("lib*/python3*/*-packages/*/__init__.py"), None)):
        pytest.skip("This system has no Python packages.")
    make_bare_environment(tmp_path)
    with Workspace({}, sandbox.with_python(tmp_path, imports_repository=True)) as workspace:
        assert workspace.run(f"python -c 'import json' && ! cat {module}", 30).exit_code == 0
