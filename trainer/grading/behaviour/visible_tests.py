"""The visible tests that a patch breaks. Only hidden ones decide its pass."""

from collections.abc import Sequence
from functools import partial

from rankwise.records import Files
from trainer.verification.prepared import PreparedTask
from trainer.verification.unit_tests import UnitTests


class VisibleTests:
    def __init__(self, prepared: PreparedTask, witnesses: Sequence[Files]) -> None:
        """A test is sound if it passes for the first witness, and for most of any others."""
        self._prepared, self._witnesses = prepared, witnesses
        self._runs = (partial(self._passing), partial(self._passing))  # Two, since a test may be flaky.

    async def broken_by(self, files: Files) -> list[str]:
        if not self._prepared.task.visible_tests:
            return []
        first, second = self._runs
        broken = await self._failing(first, files)
        return sorted(broken and broken & await self._failing(second, files))

    async def _failing(self, run: partial[set[str]], files: Files) -> set[str]:
        first, *others = [await self._prepared.once(run, witness) for witness in self._witnesses]
        sound = {test for test in first if not others or 2 * sum(test in one for one in others) > len(others)}
        return sound - await self._prepared.once(run, files)

    def _passing(self, files: Files) -> set[str]:
        report = UnitTests(self._prepared.environment, self._prepared.task.visible_tests).run(files, {})
        return {result.name for result in report.results if result.status == "passed"}
