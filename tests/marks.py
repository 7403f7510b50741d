"""Keeps a few cases of a costly test in the everyday suite."""

import pytest


def mostly_slow(cases, quick=1):
    """Cases for `parametrize`, with all but the first `quick` marked slow."""
    cases = list(cases)
    rest = (case if isinstance(case, tuple) else (case,) for case in cases[quick:])
    return [*cases[:quick], *(pytest.param(*values, marks=pytest.mark.slow) for values in rest)]
