from hypothesis import given
from hypothesis import strategies as st

from rankwise.credit.agreement import compare

ranks = st.fixed_dictionaries(dict.fromkeys("abcde", st.integers(1, 3)))


@given(ranks, ranks)
def test_pairs_are_counted_once_and_mirror_when_an_order_is_reversed(first, second):
    pairs, mirrored = compare(first, second), compare(first, {name: -rank for name, rank in second.items()})
    assert pairs.total == sum(first[a] < first[b] for a in first for b in first)
    assert (mirrored.same, mirrored.opposite) == (pairs.opposite, pairs.same)
    assert compare(first, first).differing == 0
