"""Training rows, and their packing into micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainer.records import Credit, Group
from trainer.trees import TokenTree


@dataclass(frozen=True)
class Row:
    ids: tuple[int, ...]
    trained: tuple[int, ...]  # The positions in `ids` that carry loss. Never the first.
    sampler_logprobs: tuple[float, ...] = ()  # One for each trained position. A demonstration has none.
    advantage: float = 0.0


@dataclass
class MicroBatch:
    tree: TokenTree = field(default_factory=TokenTree)
    rows: list[Row] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)


def rows_of(group: Group, credit: Credit) -> list[Row]:
    """A rollout's advantage goes on every token that the model sampled, and on no other."""
    return [
        Row(tokens.ids, tuple(tokens.sampled_positions), tokens.logprobs, credit.shares[rollout.id].advantage)
        for rollout in group.scorable
        if (tokens := rollout.tokens) is not None
    ]


def pack(rows: Sequence[Row], budget: int) -> list[MicroBatch]:
    """Fill trees of at most `budget` nodes. Sorting puts rows that start alike together; no row is ever cut."""
    batches: list[MicroBatch] = []
    for row in sorted((row for row in rows if row.trained), key=lambda row: row.ids):
        inputs = row.ids[: row.trained[-1]]
        if not batches or len(batches[-1].tree) + batches[-1].tree.missing(inputs) > budget:
            batches.append(MicroBatch())
        batches[-1].rows.append(row)
        batches[-1].paths.append(batches[-1].tree.extend([], inputs))
    return batches
