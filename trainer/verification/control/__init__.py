"""The control run: a patch that passed is tested again, against tests that right code cannot pass.

Nothing inside the tested process can be trusted, so nothing there is guarded. A cheat that beats the tests beats
the altered ones as well, and so gives itself away.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from rankwise.records import Files
from trainer.verification.control.alterations import COMMAND, Alteration, Alterations
from trainer.verification.control.sweep import Sweep
from trainer.verification.criteria import PassCriteria
from trainer.verification.reports import Report

__all__ = ["COMMAND", "Alterations", "Control", "assumed_control", "is_read", "proven_control"]

MAX_TRIES = 4  # Of one kind of alteration. Each costs a run of the tests.

_NONSENSE = "rankwise_reads_this_file"

Run = Callable[[Files], Report]  # Tests one patch, with these sources in place of the task's.


@dataclass(frozen=True)
class Control:
    alterations: tuple[Alteration, ...] = ()  # Right code fails each of them.
    sweep: Sweep | None = None
    is_proven: bool = True  # If not, an altered test may be one that does not count, so any new failure clears a patch.

    def exposes(self, run: Run, first: Report, criteria: PassCriteria) -> str:
        """How the patch gave itself away, or "" if it did not. `first` is how it passed."""
        for alteration in self.alterations:
            report = run(alteration.sources)
            if criteria.judge(report).passed and (self.is_proven or _ending(report) == _ending(first)):
                return f"It also passes the tests with {alteration.what}. Right code cannot pass both."
        return self.sweep.exposes(run(self.sweep.sources), first, criteria) if self.sweep else ""


def proven_control(alterations: Alterations, run_reference: Run, criteria: PassCriteria) -> Control:
    """Of each kind, the first alteration that the reference fails, with its tests run to their end."""

    def is_proven(alteration: Alteration) -> bool:
        run = criteria.judge(report := run_reference(alteration.sources))
        return run.has_begun and not run.passed and not report.command.limit

    def first_proven(candidates: Iterator[Alteration]) -> list[Alteration]:
        return list(islice(filter(is_proven, candidates), 1))

    if not (in_code := first_proven(alterations.in_python(MAX_TRIES))):
        *by_function, all_at_once = alterations.in_text(MAX_TRIES)
        in_code = [one for series in by_function for one in first_proven(series)] or first_proven(all_at_once)
    in_code += first_proven(alterations.in_doctests(MAX_TRIES))
    proven = in_code + first_proven(alterations.in_data(MAX_TRIES, is_last_resort=not in_code))
    if sweep := alterations.sweep():
        report = run_reference(sweep.sources)
        sweep = None if report.command.limit else sweep.proven(report, criteria)
    if not proven or not (sweep or criteria.needs_results):  # Then nothing else shows that a script ran to its end.
        proven += first_proven(alterations.added_failures())
    return Control(tuple(proven), sweep)


def assumed_control(alterations: Alterations, counts: Callable[[Alteration], bool], exit_decides: bool) -> Control:
    """With no reference to prove one value by, every test has one altered, and right code fails the first that runs.

    A failure at the end of a script fails right code only if the script's exit status decides.
    """
    candidates = chain(alterations.everywhere(), alterations.added_failures() if exit_decides else ())
    in_code = [*islice(filter(counts, candidates), 1), *filter(counts, alterations.in_doctests(1))]
    return Control((*in_code, *alterations.in_expected_files()), alterations.sweep(), is_proven=False)


def is_read(run_start: Run, start: Report, alteration: Alteration) -> bool:
    """Tells whether the tests read an alteration's files at all, by filling them with nonsense."""
    report = run_start(dict.fromkeys(alteration.sources, f"{_NONSENSE}\n{_NONSENSE} )\n"))
    said = (report.command.output, *(result.message for result in report.results))
    return any(_NONSENSE in text for text in said) or _ending(report) != _ending(start)


def _ending(report: Report) -> tuple[int, set[str]]:
    return report.command.exit_code, {result.name for result in report.results if result.status == "failed"}
