"""Cuts a rollout into the parts that can be searched apart."""

from typing import Literal

from trainer.records import Rollout

Part = Literal["prompt", "messages", "calls", "outputs", "patch"]

PART_NAMES: dict[Part, str] = {
    "prompt": "Prompt",
    "messages": "Messages",
    "calls": "Tool calls",
    "outputs": "Tool and test output",
    "patch": "Patch",
}


def passages_of(rollout: Rollout) -> dict[Part, str]:
    results = [result for turn in rollout.turns for result in turn.results]
    pieces: dict[Part, list[str]] = {
        "prompt": [message.content for message in rollout.prompt],
        "messages": [turn.prose if turn.results else turn.text for turn in rollout.turns],
        "calls": [" ".join([result.call.name, *result.call.arguments.values()]) for result in results],
        "outputs": [
            *(result.output for result in results),
            *(turn.feedback for turn in rollout.turns),
            rollout.test_output,
        ],
        "patch": [rollout.patch],
    }
    return {part: text for part, texts in pieces.items() if (text := "\n".join(filter(None, texts)))}
