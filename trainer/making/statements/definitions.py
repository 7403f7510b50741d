"""The imports, helpers, fixtures and set-up that an example uses, from the blocks around its test."""

import posixpath
import re

from rankwise.grading.static.trees import BLOCKS, Node
from trainer.making.statements.code import (
    STRING,
    Cuts,
    assigned_by,
    names_in,
    parameters_of,
    statements_in,
    text_of,
    variables_in,
)

_SET_UP = re.compile(r"(setUp|setup_method|setup|beforeEach|before|beforeAll)$")
_RELATIVE_IMPORT = re.compile(r"""(?:(?<=require\(["'])|(?<=from ["']))\.[^"']*""")
_MAX_LINES, _MAX_LINES_EACH = 30, 14


def definitions_for(code: str, path: str, body: Node, cuts: Cuts) -> tuple[str, bool]:
    """With whether they are all shown. One that is too long, or is a fixture from elsewhere, is only named."""
    blocks = [one for one in body.ancestors() if one.kind in BLOCKS or not one.parent]
    around = [one for block in blocks for one in block.parts if one not in body.ancestors()]
    guarded = (inner for one in around if one.kind in ("if_statement", "try_statement") for inner in statements_in(one))
    around += [one for one in guarded if one.kind.startswith("import")]
    own = {name for step in body.parts for name in assigned_by(step)} | set(re.findall(r"(?m)^(\w+) = ", code))
    shown: dict[Node, str] = {}
    too_long: set[str] = set()
    for _ in range(3):
        used = names_in("\n".join([code, *shown.values()])) - own
        for statement in around:
            if text := _definition(statement, used, cuts):
                room = _MAX_LINES - sum(one.count("\n") + 1 for node, one in shown.items() if node is not statement)
                if text.count("\n") < min(room, _MAX_LINES_EACH):
                    shown[statement] = text
                elif statement not in shown:
                    too_long |= assigned_by(statement)
    texts = [shown[statement] for statement in sorted(shown, key=lambda statement: statement.span)]
    if too_long:
        texts.append(f"{'#' if path.endswith('.py') else '//'} Defined in {path}: {', '.join(sorted(too_long))}")
    if fixtures := path.endswith(".py") and _fixtures_in("\n".join([*texts, code]), body, too_long):
        texts.append(f"# Set up by the tests' fixtures: {', '.join(sorted(fixtures))}")
    spaced = "\n".join(f"\n{text}\n" if "\n" in text else text for text in texts).replace("\n\n\n", "\n\n").strip()
    return _RELATIVE_IMPORT.sub(lambda found: _from_the_root(found[0], path), spaced), not (too_long or fixtures)


def _fixtures_in(code: str, body: Node, named: set[str]) -> set[str]:
    """The parameters of a Python test and the attributes of its class that the code uses and does not define."""
    targets = re.findall(r"(?m)^ *(?:(?:async )?def (\w+)|([\w., ]+?)(?:: .+?)? = )", code)
    defined = named | names_in(" ".join(map(" ".join, targets))) | {"self"}
    attributes = set(re.findall(r"\bself\.(?!assert|fail|subTest)(\w+)", code)) - defined
    return (variables_in(code) & set(parameters_of(body))) - defined | {f"self.{name}" for name in attributes}


def as_imported(value: str, body: Node) -> str:
    """Python prints `datetime.date(...)`, which is no valid code after `from datetime import date, datetime`."""
    *_, root = body.ancestors()
    for statement in root.parts:
        if found := re.match(r"from (\w+)\S* import (.*)", statement.text, re.DOTALL):
            names = "|".join(names_in(re.sub(r"\w+ as \w+", "", found[2])))
            prefix = rf"(?<![\w.]){found[1]}\.(?:\w+\.)*?(?=(?:{names})[(.])"
            value = re.sub(rf"({STRING})|{prefix}", r"\1", value)
    return value


def _definition(statement: Node, used: set[str], cuts: Cuts) -> str:
    name = (statement.field("definition") or statement).function_name
    if _SET_UP.match(name or next((part.callee for part in statement.parts), "")):
        steps = statements_in(statement)
        steps = [step for step in steps if step.parent is steps[0].parent and _target_of(step) in used]
        return "\n".join(text_of(step, cuts) for step in steps)
    if statement.kind.startswith("import"):
        return _import_of(statement, used)
    return text_of(statement, cuts) if assigned_by(statement) & used and not name.startswith("test") else ""


def _target_of(step: Node) -> str:
    return re.split(r"\W", re.sub(r"^(self|this)\.", "", step.text))[0]


def _import_of(statement: Node, used: set[str]) -> str:
    """On one line, and with only the names in use."""
    text = " ".join(text_of(statement, {}).replace("\\\n", "").split())
    if found := re.fullmatch(r"(from \S+ import )\(?(.*?)\)?()|(import (?:\w+, )?\{ ?)(.*?)( ?\} from .*)", text):
        before, names, after = (group for group in found.groups() if group is not None)
        kept = [name.strip() for name in names.split(",") if name.strip() and name.split()[-1] in used | {"*"}]
        return before + ", ".join(kept) + after if kept else ""
    return text if (names_in(text.partition(" from ")[0]) - {"import", "as"}) & used else ""


def _from_the_root(module: str, importer: str) -> str:
    return "./" + posixpath.normpath(posixpath.join(posixpath.dirname(importer), module)).removeprefix(".")
