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


class Piece(NamedTuple):
    """A text, and where the group page shows it."""

    text: str
    view: str = "transcript"
    anchor: str = ""  # After the rollout's letter.


def passages_of(rollout: Rollout) -> dict[Part, str]:
    joined = {part: "\n".join(one.text for one in pieces if one.text) for part, pieces in _pieces(rollout).items()}
    return {part: text for part, text in joined.items() if text}


def piece_at(rollout: Rollout, part: Part, offset: int) -> Piece:
    """The piece that holds this character of a passage."""
    for piece in _pieces(rollout)[part]:
        if piece.text and (offset := offset - len(piece.text) - 1) < 0:
            return piece
    return Piece("")


def _pieces(rollout: Rollout) -> dict[Part, list[Piece]]:
    turns = {f"turn-{number}": turn for number, turn in enumerate(rollout.turns, 1)}
    results = [(at, result) for at, turn in turns.items() for result in turn.results]
    return {
        "prompt": [Piece(message.content, anchor="prompt") for message in rollout.prompt],
        "messages": [Piece(turn.prose if turn.results else turn.text, anchor=at) for at, turn in turns.items()],
        "calls": [Piece(" ".join([one.call.name, *one.call.arguments.values()]), anchor=at) for at, one in results],
        "outputs": [
            *(Piece(result.output, anchor=at) for at, result in results),
            *(Piece(turn.feedback, anchor=at) for at, turn in turns.items()),
            Piece(rollout.test_output, "tests"),
        ],
        "patch": [Piece(rollout.patch, "patch")],
    }
