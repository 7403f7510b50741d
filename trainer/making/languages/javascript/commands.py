"""Test commands, from the scripts in package.json."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from rankwise.layouts import is_test_file, lies_among_tests
from rankwise.records import Files
from trainer.environments.builds.node.manifests import parsed, table, workspace_folders
from trainer.making.languages.javascript.runners import RUNNERS, Call, call_in, split_variables, steps_of, unquoted
from trainer.verification.runners import is_build_step

CODE = re.compile(r"(?<!\.d)\.[cm]?[jt]sx?$")

_SCRIPT_NAMES = re.compile(r"^(tests?|unit|spec|jest|mocha|vitest|cover(age)?)\b")
_OTHER_KIND = re.compile(r"lint|types?\b|typescript|browser|e2e|bench|watch|perf|deno|bun\b|size|format")
_OUTPUT = r"(?:\.\.?/)*((?:dist|build|lib|out|esm|cjs)\b)"
_IMPORT = re.compile(r"""(?:\bfrom |\bimport[ (]|\brequire\()["']([^"'\n]+)""")
_MAX_STEPS = 200


def commands_for(files: Files) -> Iterator[str]:
    yield from dict.fromkeys([*_of_package(files), *_of_workspaces(files)])


def _of_workspaces(files: Files) -> Iterator[str]:
    root, parts = parsed(files.get("package.json", "")) or {}, []
    for folder in workspace_folders(root, files.get("pnpm-workspace.yaml", ""), set(files)):
        inside = {
            path.removeprefix(f"{folder}/"): text for path, text in files.items() if path.startswith(f"{folder}/")
        }
        if command := next(_of_package(inside), ""):
            parts.append(f'(cd {folder} && PATH="$PWD/node_modules/.bin:$PATH" && {command})')
    if parts:
        yield "; ".join(parts)


def _of_package(files: Files) -> Iterator[str]:
    manifest = parsed(files.get("package.json", "")) or {}
    scripts = {name: text for name, text in table(manifest.get("scripts")).items() if isinstance(text, str)}
    names = [name for name in scripts if _SCRIPT_NAMES.match(name) and not _OTHER_KIND.search(name)]
    build = _compiling(_expanded("build", scripts), files, is_build=True) if _needs_build(files) else []
    runs = [_expanded(name, scripts) for name in sorted(names, key=lambda name: (name != "test", "unit" not in name))]
    declared = [[[name]] for name in RUNNERS if name in table(manifest.get("devDependencies"))]
    has_node_tests = any("node:test" in text for path, text in files.items() if is_test(path))
    for steps in (*runs, *declared, *([[["node", "--test"]]] if has_node_tests else [])):
        for place, step in enumerate(steps):
            if (call := call_in(step)) and (call := _with_named_tests(call.plain(), files)):
                before = _compiling(steps[:place], files, is_build=False) or build
                # A compiler's complaint about types must not keep the tests from running.
                yield "; ".join([*before, str(call.adding(_options_for(call, manifest)))])


def is_test(path: str) -> bool:
    return bool(CODE.search(path)) and (is_test_file(path) or lies_among_tests(path))


def _options_for(call: Call, manifest: dict[str, object]) -> str:
    runner, version = RUNNERS[call.runner], str(table(manifest.get("devDependencies")).get(call.runner))
    major = re.match(r"[\^~=v]*(\d{1,4})", version)
    return runner.old_options if major and int(major[1]) < runner.since else runner.options


def _with_named_tests(call: Call, files: Files) -> Call | None:
    """uvu and plain scripts name no test that passes. Node's runner makes one test of each of their files."""
    if call.runner == "node" and ("--test",) not in call.options:
        is_test_script = call.targets and re.search(r"test|spec", call.targets[0])
        return replace(call.adding("--test"), targets=call.targets[:1]) if is_test_script else None
    if call.runner == "uvu":
        folder = unquoted(call.targets[0]).removeprefix("./").strip(".") if call.targets else ""
        uses = re.compile(r"""["']uvu["']""")
        tests = [
            path for path in sorted(files) if is_test(path) and path.startswith(folder) and uses.search(files[path])
        ]
        hooks = tuple(option for option in call.options if option[0].startswith(("-r", "--require")))
        return Call("node", (*call.start[:-1], "node"), (*hooks, ("--test",)), tuple(map(shlex.quote, tests)))
    return call if call.targets or call.runner != "tape" else None


def _expanded(name: str, scripts: dict[str, str], around: tuple[str, ...] = ()) -> list[list[str]]:
    """A script's commands, with those of the scripts that it starts, and of the one that npm runs before it."""
    if name in around or name not in scripts or len(around) > 5:
        return []
    steps = _expanded(f"pre{name}", scripts, (*around, name))
    for step in steps_of(scripts[name]):
        variables, words = split_variables(step)
        managers = [place for place, word in enumerate(words) if word in ("npm", "yarn", "pnpm")]
        if words[:2] == ["node", "--run"]:
            words, managers = ["npm", *words[2:]], [0]
        if words[:1] in (["run-s"], ["run-p"], ["npm-run-all"]):
            called = [one for word in words[1:] for one in scripts if fnmatchcase(one, unquoted(word))]
            steps += [inner for one in called for inner in _expanded(one, scripts, (*around, name))]
        elif managers:
            rest = words[managers[0] + 1 :]
            while rest and (rest[0] in ("run", "run-script", "exec") or rest[0].startswith("-")):
                rest.pop(0)
            if not rest or rest[0] not in scripts:
                steps.append([*variables, *rest])
            elif inner_steps := _expanded(rest[0], scripts, (*around, name)):
                inner_steps[-1] += [word for word in rest[1:] if word != "--"]
                steps += [[*variables, *inner] for inner in inner_steps]
        else:
            steps.append([*variables, *words])
        if len(steps) > _MAX_STEPS:
            break
    return steps


def _compiling(steps: Sequence[Sequence[str]], files: Files, is_build: bool) -> list[str]:
    """The steps that make what the tests load."""

    def compiles(words: Sequence[str]) -> bool:
        if words[0] == "tsc":
            only_checks = re.search(r'"(noEmit|emitDeclarationOnly)":\s*true', files.get("tsconfig.json", ""))
            has_own_settings = any(word.startswith(("-p", "--project", "-b", "--build", "--outDir")) for word in words)
            return {"--noEmit", "--emitDeclarationOnly"}.isdisjoint(words) and (has_own_settings or not only_checks)
        is_script = words[0] in ("node", "tsx", "ts-node", "bash", "sh")
        return is_build_step(" ".join(words)) or words[0] in ("cp", "mv") or (is_build and is_script)

    kept = [" ".join(step) for step in steps if (words := split_variables(step)[1]) and compiles(words)]
    return kept if is_build or _needs_build(files) or any("tsc" not in step for step in kept) else []


def _needs_build(files: Files) -> bool:
    """Whether the tests lie in a folder that a build makes, or import one, by its path or as the package itself."""
    manifest, folders = parsed(files.get("package.json", "")) or {}, {path.partition("/")[0] for path in files}
    imported = {name for path, text in files.items() if is_test(path) for name in _IMPORT.findall(text)}
    named = [found[1] for name in imported if name.startswith(".") and (found := re.match(_OUTPUT, name))]
    scripts = " ".join(str(text) for name, text in table(manifest.get("scripts")).items() if _SCRIPT_NAMES.match(name))
    named += re.findall(rf"""[ "']{_OUTPUT}/""", f"{scripts} {manifest.get('ava')}")
    if any(not name.strip("./") or f"{name}/".startswith(f"{manifest.get('name')}/") for name in imported):
        named += re.findall(rf"""["']{_OUTPUT}/""", str([manifest.get("main"), manifest.get("exports")]))
    return any(folder not in folders or (folder != "lib" and "src" in folders) for folder in named)
