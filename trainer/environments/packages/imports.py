"""Which modules a piece of Python cannot do without. The code is read, and never run."""

import ast
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import lru_cache

from trainer.environments.packages.names import NAMESPACES, STANDARD
from trainer.tasks.python import UNPARSABLE, compiling

_CACHED_FILES = 16_384
_STATEMENT = re.compile(r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w[\w.]*)[ \t]+import\b|import[ \t]+(\w[^#;\n]*))")
_IMPORT_ERROR = re.compile(r"\b(ImportError|ModuleNotFoundError)\b")
_CONDITIONAL = re.compile(r"\b(TYPE_CHECKING|version_info|platform|os\.name|PY[23]\w*|find_spec|HAS_\w+|HAVE_\w+)\b")


def imported_by(source: str, own: Set[str] = frozenset()) -> frozenset[str]:
    """Top-level names that are neither standard nor `own`, without the imports that the code is ready to miss."""
    names, is_certain = _scan_lines(source)
    # Tests can be megabytes of values, so they are parsed only where their lines leave a doubt that matters.
    if not is_certain and not names <= own and (parsed := parsed_imports(source)) is not None:
        names = parsed
    return names - own


@lru_cache(maxsize=_CACHED_FILES)
def _scan_lines(source: str) -> tuple[frozenset[str], bool]:
    """The names on lines that look like imports, and whether all those lines surely run."""
    joined = source.removeprefix("\ufeff").replace("\\\n", " ")
    lines = [(line, names) for line in joined.splitlines() if "import" in line and (names := _names_in(line))]
    found = frozenset(name for _, names in lines for name in names)
    before = source[: source.rfind(lines[-1][0])] if lines else ""
    at_top_level = all(line.startswith(("import", "from")) for line, _ in lines)
    return found, at_top_level and '"""' not in before and "'''" not in before and found.isdisjoint(NAMESPACES)


@lru_cache(maxsize=_CACHED_FILES)
def parsed_imports(source: str) -> frozenset[str] | None:
    tree = parse(source)
    return None if tree is None else frozenset(filter(None, map(_outside_name, _needed(tree))))


def parse(source: str) -> ast.Module | None:
    with suppress(*UNPARSABLE), compiling():
        return ast.parse(source.removeprefix("\ufeff"))
    return None


def _names_in(line: str) -> set[str]:
    modules = []
    for origin, listed in _STATEMENT.findall(line.partition("#")[0]):
        if origin:
            modules.append(origin)
        else:
            modules += [re.sub(r"\s+as\s+\w+$", "", part.strip()) for part in listed.split(",")]
    return {name for module in modules if re.fullmatch(r"[\w.]+", module) and (name := _outside_name(module))}


def _outside_name(module: str) -> str:
    """The name that tells which distribution holds the module, or "" for one of Python's."""
    parts = module.split(".")
    return "" if parts[0] in STANDARD else ".".join(parts[: 2 if parts[0] in NAMESPACES else 1])


def _needed(tree: ast.Module) -> Iterator[str]:
    nodes: list[ast.AST] = [tree]
    while nodes:
        match node := nodes.pop():
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(str(module), names, 0):
                yield from (f"{module}.{alias.name}" for alias in names)
            case ast.Try() if _survives_missing_module(node):
                nodes += node.finalbody
            case ast.If(test) if _mentions(test, _CONDITIONAL):
                pass
            case ast.With(items) if any(_mentions(item, _IMPORT_ERROR) for item in items):
                pass
            case _:
                nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))


def _survives_missing_module(attempt: ast.Try) -> bool:
    """A broad handler counts only where the block opens with an import, and is too short to be there for more."""
    is_probe = isinstance(attempt.body[0], ast.Import | ast.ImportFrom) and all(
        isinstance(step, ast.Import | ast.ImportFrom | ast.Assign) for step in attempt.body
    )
    return any(
        (is_probe or (handler.type and _mentions(handler.type, _IMPORT_ERROR)))
        and not isinstance(handler.body[-1], ast.Raise)
        for handler in attempt.handlers
    )


def _mentions(node: ast.AST, pattern: re.Pattern[str]) -> bool:
    try:
        return bool(pattern.search(ast.unparse(node)))
    except (RecursionError, ValueError):
        return False
