"""What a rollout's column lists: turns, diff lines, findings or text.

A long list is cut into blocks. A page sends the blocks that fit its room, and a button for each of the others.
"""

import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from dashboard.rollouts import diffs, tokens
from dashboard.rollouts.members import Member
from dashboard.rollouts.models import TokenArrays
from rankwise.records import Finding, Message, Rollout, Transcript, Turn

OVERLAYS = {"logprob": "Log-probability", "entropy": "Entropy"}
SHADES = (0.05, 0.3, 0.7, 1.5, 3)  # In nats: where each darker shade starts.
INLINE_CHARS = 2000  # A longer text is fetched when it is unfolded.
_PIECE = re.compile(r".{0,3999}\n|.{1,4000}", re.DOTALL)
PAGE_BYTES = 480_000  # For the main lists of all of a page's columns together.
BLOCK_BYTES = 40_000
MOST_BUTTONS = 40  # For one list. Blocks grow to keep to it.
ROOM_FOR_A_BUTTON = 3000


@dataclass(frozen=True)
class Token:
    text: str
    value: float

    @property
    def shade(self) -> int:
        return bisect(SHADES, abs(self.value))


def tokens_by_turn(rollout_id: int, overlay: str) -> list[list[Token]]:
    """Empty for a rollout without a record of its tokens."""
    if not (stored := TokenArrays.objects.filter(pk=rollout_id).first()):
        return []
    record = tokens.unpack(bytes(stored.blob))
    shaded = map(Token, record.texts, record.logprobs if overlay == "logprob" else record.entropies)
    return [list(islice(shaded, end - start)) for start, end in record.spans] if record.texts else []


@dataclass(frozen=True)
class Entry:
    """An item of a list. It covers the turns, lines or findings from `first` to `last`, counted from 1."""

    value: object
    first: int
    last: int
    weight: int  # About its bytes as HTML.
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Body:
    name: str  # In the addresses of its blocks.
    lists: Mapping[str, Sequence[Entry]]
    anchor: str = ""  # What the ids of its turns start with.
    record: str = ""  # Where its long texts are, as `part_views.text` takes it.
    member: Member | None = None  # With one, it shows findings and takes comments.
    has_tokens: bool = False


@dataclass(frozen=True)
class ShownTurn:
    turn: Turn
    index: int
    tokens: Sequence[Token]  # Only under an overlay.

    @property
    def fork_list(self) -> str:
        """The name of the list that holds its fork's messages."""
        return f"fork-{self.index + 1}"


@dataclass(frozen=True)
class ForkMessage:
    message: Message
    turn_index: int


@dataclass(frozen=True)
class Row:
    """A line of a diff, with the headings that stand before it."""

    file: diffs.File
    opens_file: bool
    header: str = ""
    line: diffs.Line | None = None


def of_member(member: Member, view: str, overlay: str = "") -> Body:
    rollout, loose, shaded = member.rollout, member.findings, list[list[Token]]()
    if view == "patch":
        diff = diffs.parse(rollout.patch)
        loose, lists = diff.pin(loose), _diff(diff)
    elif view == "transcript":
        shaded = tokens_by_turn(member.id, overlay) if overlay else []
        lists = _conversation(rollout, loose, shaded)
        loose = [one for one in loose if one.turn not in range(1, len(rollout.turns) + 1)]
    else:
        lists = {"text": _text(member.test_output)}
    lists["findings"] = [Entry(one, n, n, _weigh([one]), [one]) for n, one in enumerate(loose, 1)]
    return Body(f"{view}-{member.id}", lists, member.label, f"rollouts.{member.id}", member, any(shaded))


def of_candidate(rollout_id: int, rollout: Rollout) -> Body:
    """A rollout without anything of its verdict. Its whole transcript is one entry, for a page to leave unsent."""
    lists = _diff(diffs.parse(rollout.patch)) | _conversation(rollout) | {"transcript": [Entry(None, 1, 1, 0)]}
    return Body(f"candidate-{rollout_id}", lists, f"candidate-{rollout_id}", f"rollouts.{rollout_id}")


def of_grader(number: int, transcript: Transcript) -> Body:
    return Body(f"grader-{number}", _conversation(transcript), str(number), f"verdict.transcripts.{number - 1}")


def of_difference(first: Member, second: Member, patch: str) -> Body:
    return Body(f"difference-{first.id}-{second.id}", _diff(diffs.parse(patch)))


def _conversation(
    record: Rollout | Transcript, findings: Sequence[Finding] = (), shaded: Sequence[Sequence[Token]] = ()
) -> dict[str, list[Entry]]:
    turns, forks = [], {}
    for index, turn in enumerate(record.turns):
        own = [one for one in findings if one.turn == index + 1]
        tokens = shaded[index] if index < len(shaded) else ()
        texts = [turn.text, turn.prose, turn.feedback]
        texts += [text for result in turn.results for text in (result.output, *result.call.arguments.values())]
        weight = 500 + 1000 * bool(turn.fork) + sum(map(_folded_weight, texts)) + 50 * len(tokens) + _weigh(own)
        turns.append(Entry(shown := ShownTurn(turn, index, tokens), index + 1, index + 1, weight, own))
        if turn.fork:
            forks[shown.fork_list] = [
                Entry(ForkMessage(one, index), n, n, _folded_weight(one.content))
                for n, one in enumerate(turn.fork.messages, 1)
            ]
    prompt = [Entry(one, n, n, _folded_weight(one.content)) for n, one in enumerate(record.prompt, 1)]
    return {"prompt": prompt, "turns": turns} | forks


def _diff(diff: diffs.Diff) -> dict[str, list[Entry]]:
    rows = []
    for file in diff.files:
        lines = [("" if place else hunk.header, line) for hunk in file.hunks for place, line in enumerate(hunk.lines)]
        rows += [Row(file, not place, *one) for place, one in enumerate(lines)] or [Row(file, opens_file=True)]
    entries = []
    for number, row in enumerate(rows, 1):
        findings = [*(row.file.findings if row.opens_file else ()), *(row.line.findings if row.line else ())]
        code = sum(len(span.text) + 30 * bool(span.style) for span in row.line.spans) if row.line else 0
        entries.append(Entry(row, number, number, 250 + len(row.file.path) + code + _weigh(findings), findings))
    return {"diff": entries, "text": _text(diff.plain)}


def _text(text: str) -> list[Entry]:
    """Cuts text into pieces that end with a line, unless the line is longer than a piece."""
    entries, line = [], 1
    for piece in _PIECE.findall(text):
        entries.append(Entry(piece, line, line + piece[:-1].count("\n"), len(piece)))
        line += piece.count("\n")
    return entries


def _folded_weight(text: str) -> int:
    return 100 + len(text) if len(text) <= INLINE_CHARS else 600


def _weigh(findings: Sequence[Finding]) -> int:
    return sum(300 + len(one.message) + 1500 * bool(one.counterexample) for one in findings)


@dataclass(frozen=True)
class Block:
    entries: Sequence[Entry]
    start: int  # Its place in the list.

    @property
    def stop(self) -> int:
        return self.start + len(self.entries)

    @property
    def first(self) -> int:
        return self.entries[0].first

    @property
    def last(self) -> int:
        return self.entries[-1].last

    @property
    def weight(self) -> int:
        return sum(entry.weight for entry in self.entries)

    @property
    def findings(self) -> int:
        return sum(len(entry.findings) for entry in self.entries)


def kind_of(name: str) -> str:
    """Of a list, such as "fork" for "fork-3". Each kind has a template."""
    return name.partition("-")[0]


def room_of_each(columns: int) -> int:
    return PAGE_BYTES // max(columns, 1)


def cut(entries: Sequence[Entry], room: int) -> Iterator[Block]:
    """Small blocks while they may fit the room, and then as large as they must be."""
    buttons = min(MOST_BUTTONS, 1 + room // ROOM_FOR_A_BUTTON)
    small, large = min(BLOCK_BYTES, room // 3), max(BLOCK_BYTES, sum(entry.weight for entry in entries) // buttons)
    start = weight = before = 0
    for place, entry in enumerate(entries):
        if weight and weight + entry.weight > (small if before + weight < room else large):
            yield Block(entries[start:place], start)
            start, weight, before = place, 0, before + weight
        weight += entry.weight
    if entries:
        yield Block(entries[start:], start)
