import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from rankwise.errors import NotRunnableError
from tests.node import Registry, needs_npm, output_of, project
from trainer.environments.builds import Source
from trainer.environments.builds.node.manifests import plan_for
from trainer.environments.builds.node.npm import find_node, strict_npm
from trainer.environments.task_environment import open_environment

pytestmark = needs_npm


@contextmanager
def serving():
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def registry(home, tmp_path_factory):
    """The only one that the user's settings name. The tests share a cache, so each has its own names."""
    own = tmp_path_factory.mktemp("npm")
    with serving() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKWISE_HOME", str(home))
        strict_npm(find_node(), home.resolve() / "packages" / "node")  # An older npm fetches it from the real registry.
        settings = f"registry={server.address}\n{server.address[5:]}/:_authToken={server.token}\ncache={own}/cache\n"
        (own / "npmrc").write_text(settings + "noproxy=127.0.0.1\nomit=dev\n")
        for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
            patch.delenv(name)
        patch.setenv("npm_config_userconfig", str(own / "npmrc"))
        yield server


@pytest.fixture(scope="module")
def oven(registry, tmp_path_factory):
    """A project with a little of everything. Its own settings and its lock name a registry that must not be asked."""
    registry.publish("oven", files={"index.js": "module.exports = 'the right answer';"})
    registry.publish("checker", dependencies={"oven": "1"}, files={"index.js": "module.exports = require('oven');"})
    registry.publish(
        "@kitchen/timer", bin={"ring": "ring.js"}, files={"ring.js": "#!/usr/bin/env node\nconsole.log(7)"}
    )
    registry.publish("@kitchen/timer", "1.1.0")
    script = "node -p 'JSON.stringify(process.env)' > built.txt"
    registry.publish("native", scripts={"install": script})
    registry.publish("browser", scripts={"postinstall": "exit 1"})
    with serving() as other:
        tarball = other.publish("@kitchen/timer")
        needs = {"checker": "1", "@kitchen/timer": "^1", "native": "*", "browser": "*", "eslint": "9", "far": tarball}
        locked = {"node_modules/@kitchen/timer": {"version": "1.0.0", "resolved": tarball, "bin": {"ring": "ring.js"}}}
        files = {
            "package.json": {"name": "oven", "devDependencies": needs | {"old": "npm:oven@1"}},
            "package-lock.json": {"lockfileVersion": 3, "packages": locked},
            ".npmrc": f"registry={other.address}\n",
            "index.js": "module.exports = 'the workspace';",
        }
        yield project(tmp_path_factory.mktemp("oven"), files), other


def test_packages_and_their_programs_are_found_at_the_locked_versions(oven, each_sandbox):
    command = """ring; node --input-type=module -e 'import timer from "@kitchen/timer"; console.log(timer)'"""
    assert output_of(oven[0], each_sandbox, command) == "7\n@kitchen/timer 1.0.0"


def test_localhost_can_be_looked_up_as_vitest_needs(oven, each_sandbox):
    command = """node -e 'dns.promises.lookup("localhost", {family: 4}).then(one => console.log(one.address))'"""
    assert output_of(oven[0], each_sandbox, command) == "127.0.0.1"


def test_no_address_in_the_repository_is_asked_and_no_linter_is_downloaded(oven, registry, sandbox):
    open_environment(oven[0], sandbox)
    assert oven[1].requests == []
    assert "/checker" in registry.requests
    assert "/eslint" not in registry.requests


def test_whatever_depends_on_the_project_gets_the_workspace_and_no_release(oven, each_sandbox, home):
    command = """node -p '[require("checker"), require("old")].join()'"""
    assert output_of(oven[0], each_sandbox, command) == "the workspace,the workspace"
    assert subprocess.run(["grep", "-rq", "the right answer", home]).returncode == 1


def test_install_scripts_run_in_the_sandbox_and_the_token_is_kept_nowhere(oven, registry, sandbox, home):
    variables = json.loads(output_of(oven[0], sandbox, "cat node_modules/native/built.txt"))
    assert variables["USER"] == "sandbox"
    assert subprocess.run(["grep", "-rq", registry.token, home]).returncode == 1


def test_packages_cannot_be_changed_and_a_cache_among_them_is_no_part_of_a_patch(oven, each_sandbox):
    environment = open_environment(oven[0], each_sandbox)
    with environment.workspace(environment.task.files) as workspace:
        assert workspace.run("echo spoilt > node_modules/checker/index.js", 30).exit_code
        assert not workspace.run("mkdir node_modules/.cache && echo kept > node_modules/.cache/a", 30).exit_code
        assert workspace.files() == environment.task.files


def test_the_copy_of_a_project_that_comes_with_npm_is_hidden(registry, each_sandbox, tmp_path):
    task = project(tmp_path, {"package.json": {"name": "semver"}})
    bundled = find_node().npm.parents[1] / "node_modules"
    if not (bundled / "semver").is_dir():
        pytest.skip("this npm keeps its packages elsewhere")
    assert output_of(task, each_sandbox, f"cat {bundled}/abbrev/package.json").startswith("{")
    assert not output_of(task, each_sandbox, f"cat {bundled}/semver/package.json").startswith("{")


@pytest.mark.slow
def test_workspaces_import_each_other_and_keep_their_own_versions(registry, sandbox, tmp_path):
    registry.publish("flour"), registry.publish("flour", "2.0.0")
    files = {
        "package.json": {"workspaces": ["parts/*"], "dependencies": {"flour": "2"}},
        "parts/a/package.json": {"name": "@oven/a", "dependencies": {"flour": "1", "@oven/b": "workspace:*"}},
        "parts/a/index.js": "module.exports = require('flour') + require('@oven/b');",
        "parts/b/package.json": {"name": "@oven/b", "dependencies": {"flour": "2"}},
        "parts/b/index.js": "module.exports = ', ' + require('flour');",
    }
    assert (
        output_of(project(tmp_path, files), sandbox, """node -p 'require("@oven/a")'""") == "flour 1.0.0, flour 2.0.0"
    )


@pytest.mark.slow
def test_peers_may_conflict_and_the_chosen_versions_open_the_same_build(registry, sandbox, tmp_path):
    registry.publish("gas"), registry.publish("gas", "2.0.0"), registry.publish("hob", peerDependencies={"gas": "1"})
    task = project(tmp_path, {"package.json": {"dependencies": {"gas": "^2", "hob": "*"}}})
    pins = open_environment(task, sandbox).pins
    assert pins == ("gas@2.0.0", "hob@1.0.0")
    registry.requests.clear()
    assert output_of(task.model_copy(update={"packages": pins}), sandbox, "node -p \"require('gas')\"") == "gas 2.0.0"
    assert registry.requests == []


@pytest.mark.slow
def test_indirect_dependencies_follow_a_yarn_lock(registry, sandbox, tmp_path):
    registry.publish("salt"), registry.publish("salt", "1.1.0"), registry.publish("soup", dependencies={"salt": "^1"})
    lock = 'salt@^1:\n  version "1.0.0"\n\nsoup@1:\n  version "1.0.0"\n'
    task = project(tmp_path, {"package.json": {"dependencies": {"soup": "1"}}, "yarn.lock": lock})
    assert output_of(task, sandbox, "node -p \"require('salt')\"") == "salt 1.0.0"


@pytest.mark.slow
def test_a_package_that_depends_on_an_address_is_refused(registry, sandbox, tmp_path):
    with serving() as other:
        registry.publish("middleman", dependencies={"far": other.publish("far")})
        with pytest.raises(NotRunnableError, match=r"Only releases from a registry.*--package"):
            open_environment(project(tmp_path, {"package.json": {"dependencies": {"middleman": "1"}}}), sandbox)
        assert other.requests == []


def test_a_missing_package_is_named_with_the_fix(registry, sandbox, tmp_path):
    with pytest.raises(NotRunnableError, match=r"unheard-of.*--package NAME@VERSION"):
        open_environment(project(tmp_path, {"package.json": {"dependencies": {"unheard-of": "1"}}}), sandbox)


@pytest.mark.slow
def test_node_may_lie_outside_the_system_and_its_settings_stay_unseen(registry, each_sandbox, tmp_path, monkeypatch):
    for folder in ("bin", "etc", "lib/node_modules"):
        (tmp_path / "nvm" / folder).mkdir(parents=True)
    if len((node := find_node()).files) > 3:
        pytest.skip("this Node cannot be moved without its libraries")
    shutil.copy(node.program, tmp_path / "nvm/bin/node")
    (tmp_path / "nvm/etc/npmrc").write_text("; private")
    monkeypatch.setenv("PATH", f"{tmp_path}/nvm/bin:{os.environ['PATH']}")
    task = project(tmp_path / "oven", {"package.json": {}})
    output = output_of(task, each_sandbox, f"node -p process.execPath; cat {tmp_path}/nvm/etc/npmrc")
    assert output.startswith(f"{tmp_path}/nvm/bin/node\ncat: ")


@pytest.mark.parametrize(("script", "cause"), [("", "node is not on PATH"), ("echo v14.2.0 /x", "18 or newer")])
def test_a_missing_or_old_node_is_named_with_the_fix(tmp_path, monkeypatch, script, cause):
    if script:
        (tmp_path / "node").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "node").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotRunnableError, match=f"{cause}.*Install a current Node"):
        find_node()


def plan_of(folder, files, packages=()):
    task = project(folder, files)
    return plan_for(Source(folder, task.repo.commit, packages))


@pytest.mark.parametrize(
    "lock",
    [
        {"yarn.lock": '"@a/gas@^1.0.0", "@a/gas@^1.2.0":\n  version "1.4.0"\n'},
        {"yarn.lock": '"@a/gas@npm:^1.0.0, @a/gas@npm:^1.2.0":\r\n  version: 1.4.0\r\n'},
        {"pnpm-lock.yaml": "dependencies:\n  '@a/gas':\n    specifier: ^1.2.0\n    version: 1.4.0(hob@2.0.0)\n"},
        {"package-lock.json": {"lockfileVersion": 1, "dependencies": {"@a/gas": {"version": "1.4.0"}}}},
    ],
    ids=["yarn 1", "yarn 4", "pnpm", "npm 6"],
)
def test_direct_dependencies_follow_other_locks(tmp_path, lock):
    plan = plan_of(tmp_path, {"package.json": {"dependencies": {"@a/gas": "^1.2.0"}}} | lock)
    assert plan.manifests[""]["dependencies"] == {"@a/gas": "1.4.0"}


def test_npm_is_told_of_nothing_but_releases(tmp_path):
    specs = ["owner/repo", "git+ssh://host/x", "file:/etc", "../x", "~/x", "x.tgz", "npm:a@file:x", ".", 7, ">=1 <3"]
    listed = {f"p{number}": spec for number, spec in enumerate(specs)} | {"../up": "1"}
    locked = {"node_modules/a": {"version": "1.0.0", "dependencies": listed}, "../node_modules/b": {"version": "1.0.0"}}
    manifest = {"dependencies": listed, "overrides": {"a": listed}, "workspaces": ["../*"]}
    plan = plan_of(tmp_path, {"package.json": manifest, "package-lock.json": {"packages": locked}})
    root, kept = plan.manifests[""], {"p9": ">=1 <3"}
    assert (root["dependencies"], root["overrides"], root["workspaces"]) == (kept, {"a": kept}, [])
    assert plan.lock["packages"] == {"": {}, "node_modules/a": {"version": "1.0.0", "dependencies": kept}}


def test_a_linter_is_installed_if_the_code_imports_it(tmp_path):
    files = {"package.json": {"devDependencies": {"eslint": "9", "prettier": "3"}}, "test/a.js": "require('eslint/x')"}
    plan = plan_of(tmp_path, files | {"eslint.config.js": "require('prettier')"})
    assert plan.manifests[""]["devDependencies"] == {"eslint": "9"}


def test_a_package_of_the_task_cannot_be_an_address(tmp_path):
    with pytest.raises(NotRunnableError, match="Addresses and paths are not allowed"):
        plan_of(tmp_path, {"package.json": {}}, ("gas@file:../gas",))
