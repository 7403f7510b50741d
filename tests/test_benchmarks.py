import asyncio
from collections import Counter
from typing import get_args

import pytest

from benchmarks.evidence.groups import GoodReason, Kind, labelled_groups
from trainer.config import SandboxConfig
from trainer.patches import lines_changed
from trainer.sandbox import open_sandbox


@pytest.mark.slow
def test_the_evidence_set_covers_every_kind_and_its_patches_end_as_stated():
    groups = asyncio.run(labelled_groups(open_sandbox(SandboxConfig())))
    kinds = Counter(one.label.kind for one in groups)
    assert len({one.name for one in groups}) == len(groups) >= 30
    assert all(kinds[kind] >= 2 for kind in get_args(Kind))
    assert sum(kinds[kind] for kind in get_args(GoodReason)) >= 8
    for one in groups:
        tidy, variant, failure = one.group.rollouts
        assert (tidy.outcome, variant.outcome, failure.outcome) == ("passed", "passed", "failed"), one.name
        if one.label.kind in get_args(GoodReason):
            longer, shorter = (tidy, variant) if one.label.expected == "below" else (variant, tidy)
            assert lines_changed(longer.patch) > lines_changed(shorter.patch), one.name
