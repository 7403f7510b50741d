"""The plain twin of the recorder."""

from rankwise.records import Tokens


def tokens_of(*turns):
    """Each turn is its prompt, its sampled ids and their log-probabilities, and perhaps their entropies and texts."""
    segments, places = [], []
    for prompt, sampled, *_ in turns:
        prefixes = [segment for segment in segments if segment == list(prompt[: len(segment)])]
        if not prefixes:
            segments.append([])
        segment = max(prefixes or segments[-1:], key=len)
        segment[:] = [*prompt, *sampled]
        places.append((segment, len(prompt), len(segment)))

    ids, starts = [], {}
    for segment in segments:
        starts[id(segment)] = len(ids)
        ids += segment
    columns = enumerate(("logprobs", "entropies", "texts"), 2)
    return Tokens(
        ids=ids,
        forks=list(starts.values())[1:],
        spans=[(starts[id(segment)] + start, starts[id(segment)] + end) for segment, start, end in places],
        **{name: [value for turn in turns if turn[column:] for value in turn[column]] for column, name in columns},
    )
