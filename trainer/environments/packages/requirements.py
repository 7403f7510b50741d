"""Which packages a task needs. Nothing here raises: `environment_with` refuses what cannot be installed.

A well-known import always counts. Any other name is taken for a package only where nothing else can explain it.
"""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from rankwise.records import Files, Task
from trainer.environments.packages.declared import RUNNING, Declarations, declarations_of
from trainer.environments.packages.imports import imported_by
from trainer.environments.packages.names import (
    NAMESPACES,
    OWN_CODE_NAMES,
    PROJECT,
    SAME_MODULES_AS,
    WELL_KNOWN,
    is_large,
    name_of,
    normalised,
)

# What code needs without importing it: (a package that it uses, a sign in its text, the package that this implies).
_IMPLIED = [
    ("pandas", r"_excel\(|Excel(Writer|File)\(", "openpyxl"),
    ("pandas", r"\.(read_html|read_xml|to_xml)\(", "lxml"),
    ("pandas", r"\.(plot|hist|boxplot)[(.]", "matplotlib"),
    ("pandas", r"\.to_markdown\(", "tabulate"),
    ("pandas", r"_(parquet|feather)\(", "pyarrow"),
    ("pandas", r"['\".](kde|density|spearman|kendall)\b", "scipy"),
    ("seaborn", r"\.clustermap\(", "scipy"),
    ("beautifulsoup4", r"['\"](lxml|xml|lxml-xml)['\"]", "lxml"),
    ("beautifulsoup4", r"['\"]html5lib['\"]", "html5lib"),
    ("fastapi", r"TestClient\b", "httpx"),
    ("starlette", r"TestClient\b", "httpx"),
    ("pydantic", r"EmailStr\b", "email-validator"),
]
# Each plug-in of pytest, with its signs in tests (a fixture or a marker) and in settings or a command.
_PLUG_INS = {
    "anyio": (r"mark\.anyio\b", ""),
    "pytest-asyncio": (r"mark\.asyncio\b", r"asyncio[_-](mode|default)"),
    "pytest-benchmark": (r"def test\w*\([^)]*\bbenchmark\b", r"--benchmark-"),
    "pytest-cov": ("", r"--(no-)?cov\b"),
    "pytest-django": (r"mark\.django_db\b", r"--ds[= ]|--reuse-db|\nDJANGO_SETTINGS_MODULE *="),
    "pytest-httpx": (r"def test\w*\([^)]*\bhttpx_mock\b", ""),
    "pytest-mock": (r"def \w+\([^)]*\bmocker\b", ""),
    "pytest-rerunfailures": (r"mark\.flaky\(reruns", r"--reruns\b"),
    "pytest-timeout": (r"mark\.timeout\b", r"--timeout\b|\ntimeout *="),
    "pytest-xdist": ("", r"[ '\"]-n[ ='\",]*(auto|logical|\d)|--numprocesses|--dist[= ]"),
    "requests-mock": (r"def test\w*\([^)]*\brequests_mock\b", ""),
}
_NAMED_IN_A_STRING = re.compile(r"(?:patch|importorskip|import_module|__import__)\(\s*['\"](\w+)")
PYTEST_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_SETTINGS = re.compile(r"^\[(?:tool[.:])?pytest(?:\.ini_options)?\](.*?)(?=^\[|\Z)", re.MULTILINE | re.DOTALL)
_TO_CREATE = re.compile(
    r"(\w+)(?:/__init__)?\.py\b|(?:module|package) (?:named|called) \W?(\w+)"
    r"|(?:create|write|implement|add) (?:an? |the )?(?:new )?(?:python )?"
    r"(?:(?:module|package) (?:named |called )?\W?(\w+)|\W?(\w+)\W? (?:module|package))",
    re.IGNORECASE,
)
_OWN_PREFIX = re.compile(r"_|(my|your)(_|mod|code|lib|app|pack)|test_|solution")
_TOP_LEVEL_IMPORT = re.compile(r"^(?:import|from) .*", re.MULTILINE)
_TEST_CODE = re.compile(r"(^|/)(tests?/.*|testing/.*|test[^/]*|[^/]*_tests?|conftest)\.py$")
SIDE_CODE = re.compile(r"(^|/)(docs?|examples?|benchmarks?|scripts|tools)/|^(setup|noxfile|tasks|fabfile)\.py$")
_OTHER_RUNNER = re.compile(r"\b(npm|npx|node|yarn|pnpm|bun|deno|go|cargo|mvn|gradlew?|dotnet|rspec|rake|ctest)\b")
_TEST_LIST = re.compile(r"(hatch-|unit-?)?test(s|ing)?")
# Those that have a plug-in for pytest.
LINTERS = "black|flake8|flakes|isort|mccabe|mypy|pep8|pep257|pycodestyle|pydocstyle|pylint|ruff"
_DEVELOPMENT_TOOL = re.compile(
    r"(black|build|bump.*|codecov|coveralls|flake8.*|isort|mkdocs.*|mypy|nox|pip|pre-commit|pylint|pyright|ruff"
    r"|sphinx.*|tox.*|twine|types-.*|wheel|pytest-(runner|sugar|enabler|checkdocs|watch.*|random.*|github.*|codspeed"
    rf"|{LINTERS}))"
)


def requirements_of(task: Task) -> frozenset[str]:
    """For a task that brings its own files. Empty where the standard library is enough."""
    solved = task.files | task.visible_tests | (task.reference or {}) | task.hidden_tests
    sources = [task.prelude, *_python(solved)]
    replaced = _python({path: text for path, text in task.files.items() if solved[path] != text})
    own = _importable(solved)
    if task.reference is None:
        own |= _modules_to_create(task)
    imports = _imports(sources, own)
    found = _well_known(imports | _imports(replaced, own), sources, own) | _plug_ins(sources)
    if not task.packages:  # Whoever lists packages knows which of them holds a module, and we do not.
        found |= _guessed_distributions(imports, task, solved)
    return _joined(task.packages, found)


def repository_requirements(task: Task, files: Files) -> frozenset[str]:
    """`files` are the repository's, with the test patch and the solution. No name is guessed here."""
    command = task.repo.test_command if task.repo else ""
    if not _python(files) or (_OTHER_RUNNER.search(command) and not re.search(r"python|py\.?test", command)):
        return _joined(task.packages, set())
    declared = declarations_of(files)
    needed = project_requirements(declared, files, command, task.packages)
    project = normalised(f"{declared.name}=={declared.version}") or normalised(f"{declared.name}==0")
    code = _python({path: text for path, text in files.items() if not SIDE_CODE.search(path)})
    asks_own_version = any("importlib" in text and re.search(r"\bversion\(", text) for text in code)
    return needed | {PROJECT + project} if project and (needed or asks_own_version) else needed


def project_requirements(declared: Declarations, files: Files, command: str, asked: Iterable[str]) -> frozenset[str]:
    """What a project needs in order to run, and to be tested by this command. It is never among them itself."""
    own = _importable(files)
    code = {path: text for path, text in files.items() if not SIDE_CODE.search(path)}
    tests = _python({path: text for path, text in code.items() if _TEST_CODE.search(path)})
    if not declared.name:  # A plain folder of code, whose imports are all that it says.
        sources = _python(code)
    elif declared.lists.get(RUNNING):
        sources = tests
    else:  # It needs nothing, or computes its list. What a library imports inside a function is mostly optional.
        sources = [*tests, *("\n".join(_TOP_LEVEL_IMPORT.findall(text)) for text in _python(code))]
    imports = _imports(sources, own)
    found = {one for one in _well_known(imports, sources, own) if not is_large(one)}
    found |= _test_runner_packages(command, files, tests)

    used = {*map(name_of, found), *map(canonicalize_name, imports)}
    for_tests = declared.requirements(*filter(_TEST_LIST.fullmatch, declared.lists))
    listed = declared.requirements(RUNNING) | for_tests
    tools = {one for one in listed if name_of(one) not in used and _DEVELOPMENT_TOOL.fullmatch(name_of(one))}
    listed -= tools - declared.requirements(RUNNING) if declared.name else tools
    if "pytest" in used and not for_tests:  # A plug-in may be needed for a fixture, and nothing imports it.
        plug_ins = declared.requirements(*(label for label in declared.lists if label.startswith("dev")))
        used |= {one for one in map(name_of, plug_ins) if "pytest" in one and not _DEVELOPMENT_TOOL.fullmatch(one)}
    # The other lists hold much that tests never touch, so they only supply what is used and still missing.
    missing = used - set(map(name_of, listed))
    for label in sorted(declared.lists, key=lambda label: not label.startswith("dev")):
        more = {one for one in declared.requirements(label) if name_of(one) in missing and not is_large(name_of(one))}
        listed |= more
        missing -= set(map(name_of, more))

    return frozenset(one for one in _joined(asked, _joined(listed, found)) if name_of(one) != declared.name)


def _joined(asked: Iterable[str], found: Iterable[str]) -> frozenset[str]:
    """What is asked for replaces what was found. A large package gets a version, to mark it as asked for."""
    spelled = {text if (one := normalised(text)) is None else one for text in asked} - {""}
    names = {SAME_MODULES_AS.get(name, name) for name in map(name_of, spelled)} | set(map(name_of, spelled))
    meant = {f"{one}>=0" if is_large(one.partition("[")[0]) and not re.search("[<=>]", one) else one for one in spelled}
    return frozenset(meant | {one for one in found if name_of(one) not in names})


def _python(files: Files) -> list[str]:
    return [text for path, text in files.items() if path.endswith(".py")]


def _imports(sources: Iterable[str], own: set[str]) -> set[str]:
    return {name for source in sources for name in imported_by(source, own)}


def _modules_to_create(task: Task) -> set[str]:
    return {name for names in _TO_CREATE.findall(task.statement) for name in names}


def _importable(files: Files) -> set[str]:
    """The modules and packages of each folder that can be on Python's path: any that is no package itself."""
    names = set()
    for path in files:
        if path.endswith(".py"):
            parts = path.removesuffix(".py").split("/")
            for depth, name in enumerate(parts):
                is_package = "/".join([*parts[: depth + 1], "__init__.py"]) in files
                if is_package or depth == len(parts) - 1 or parts[:depth] in ([], ["src"]):
                    names.add(name)
                if is_package:
                    break
    return names


def _well_known(imports: set[str], sources: list[str], own: set[str]) -> set[str]:
    names = imports | {name for source in sources for name in _named_in_strings(source)}
    found = {WELL_KNOWN[name] for name in names - own if name in WELL_KNOWN}
    signs = {re.compile(sign): implied for used, sign, implied in _IMPLIED if used in found}
    return found | {implied for sign, implied in signs.items() if any(map(sign.search, sources))}


def _named_in_strings(source: str) -> list[str]:
    has_call = any(word in source for word in ("patch(", "importorskip(", "import_module(", "__import__("))
    return _NAMED_IN_A_STRING.findall(source) if has_call else []


def _guessed_distributions(imports: set[str], task: Task, solved: Files) -> set[str]:
    """Names that are taken for the distribution of the same name."""
    names = {name for name in imports if name not in WELL_KNOWN and name.partition(".")[0] not in NAMESPACES}
    names = {name for name in names if name.lower() not in OWN_CODE_NAMES and not _OWN_PREFIX.match(name)}
    if not names:
        return names
    names -= {part.partition(".")[0] for path in solved for part in PurePosixPath(path).parts}
    names -= _modules_to_create(task)
    if task.reference is None:  # Then any module that the agent hears of may be one for it to write.
        names -= set(re.findall(r"\w+", task.statement)) | _imports(_python(task.visible_tests), set())
    return set(filter(None, map(normalised, names)))


def _plug_ins(tests: list[str], settings: str = "") -> set[str]:
    tests = [test for test in tests if "def test" in test]
    found = {
        name
        for name, (in_tests, in_settings) in _PLUG_INS.items()
        if (in_tests and any(re.search(in_tests, test) for test in tests))
        or (in_settings and re.search(in_settings, settings))
    }
    return found | {"pytest"} if found else found


def _test_runner_packages(command: str, files: Files, tests: list[str]) -> set[str]:
    """pytest with its plug-ins, where the command starts it, itself or through a script or a Makefile."""
    scripts = [word.removeprefix("./") for word in command.split() if not word.endswith(".py")]
    commands = "\n".join([command, *(files.get("Makefile" if word == "make" else word, "") for word in scripts)])
    found = {"coverage"} if re.search(r"\bcoverage run\b", commands) else set()
    if not (calls := re.findall(r"\bpy\.?test\b.*", commands)):
        return found
    sections = [section for name in PYTEST_FILES for section in _PYTEST_SETTINGS.findall(files.get(name, ""))]
    settings = re.sub(r"(?m)^\s*#.*", "", "\n".join([*calls, *sections]))
    required = re.findall(r"required_plugins *= *(\[[^]]*|.*)", settings)
    return found | {"pytest", *re.findall(r"pytest-[\w-]*\w", " ".join(required))} | _plug_ins(tests, settings)
