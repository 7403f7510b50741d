"""Keeps a long table of cases out of the everyday suite, but for a sample."""

import pytest


def mostly_slow(cases, quick_every=4):
    """The cases for `parametrize`. The first stays quick, and then one in `quick_every`."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow if place % quick_every else ()
        )
        for place, case in enumerate(cases)
    ]
