"""Cuts a rollout into the parts that can be searched apart."""

from typing import Literal, NamedTuple

from rankwise.records import Rollout

Part = Literal["prompt", "messages", "calls", "outputs", "patch"]

PART_NAMES: dict[Part, str] = {
    "prompt": "Prompt",
    "messages": "Messages",
    "calls": "Tool calls",
    "outputs": "Tool and test output",
    "patch": "Patch",
}


class Place(NamedTuple):
    """Where the group page shows a text."""

    view: str = "transcript"
    anchor: str = ""  # After the rollout's letter.


def passages_of(rollout: Rollout) -> dict[Part, str]:
    joined = {part: "\n".join([text for text, _ in pieces if text]) for part, pieces in _pieces(rollout).items()}
    return {part: text for part, text in joined.items() if text}


def place_at(rollout: Rollout, part: Part, offset: int) -> Place:
    """Of the piece that holds this character of a passage."""
    for text, place in _pieces(rollout)[part]:
        if text and (offset := offset - len(text) - 1) < 0:
            return place
    return Place()


def _pieces(rollout: Rollout) -> dict[Part, list[tuple[str, Place]]]:
    turns = [(turn, Place(anchor=f"turn-{number}")) for number, turn in enumerate(rollout.turns, 1)]
    results = [(result, at) for turn, at in turns for result in turn.results]
    return {
        "prompt": [
            *((message.content, Place(anchor="prompt")) for message in rollout.prompt),
            *((message.content, at) for turn, at in turns if turn.fork for message in turn.fork.messages),
        ],
        "messages": [(turn.prose if turn.results else turn.text, at) for turn, at in turns],
        "calls": [(" ".join([one.call.name, *one.call.arguments.values()]), at) for one, at in results],
        "outputs": [
            *((result.output, at) for result, at in results),
            *((turn.feedback, at) for turn, at in turns),
            (rollout.test_output, Place("tests")),
        ],
        "patch": [(rollout.patch, Place("patch"))],
    }
