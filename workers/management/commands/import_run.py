import gc
import json
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from rich.console import Console
from rich.progress import Progress

from dashboard import ingest
from dashboard.accounts.models import User
from dashboard.imports import runs
from dashboard.imports.storing import Import
from dashboard.imports.streams import StreamImport
from dashboard.ingest import ClosedRunError
from dashboard.ingest.batches import mirror
from dashboard.runs import lifecycle
from dashboard.runs.models import Run, Status
from rankwise.errors import InputError
from rankwise.events import Logged
from trainer.imports import ImportReport, Spool, Summary, sources_of, summarise
from trainer.imports.paths import distinct, own_log
from trainer.imports.streams import streams_among, summary_of
from trainer.reporting.event_log import read_events
from workers.management.base import UserCommand, add_reward_options
from workers.stack.database import open_database, require_database
from workers.stack.instance import running_instance
from workers.stack.layout import current_layout
from workers.stream_imports import StreamsAppearedError, follow_streams, holds_streams, import_streams
from workers.terminal import printable

SHOWN_PROBLEMS = 20
YOUNG_OBJECTS = 100_000  # Between collections. Records hold no cycles, and the default of 700 walks them over and over.
POLL_SECONDS = 1
BATCH_EVENTS = 100


class Command(UserCommand):
    help = "Import another tool's rollouts and curves as one run."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="files, folders or zip archives")
        parser.add_argument("--name", default="", help="of a new run (default: the first path's)")
        parser.add_argument("--run", type=int, metavar="ID", help="add to this run (default: the one of these paths)")
        parser.add_argument("--follow", action="store_true", help="keep importing what is written, until Ctrl-C")
        parser.add_argument("--dry-run", action="store_true", help="only say what the files hold, with no server")
        add_reward_options(parser)
        parser.add_argument("--json", action="store_true", help="print what the files hold as one JSON object")

    def handle(self, *, paths: list[Path], follow: bool, dry_run: bool, **options: Any) -> None:
        gc.freeze()  # Or each collection, and the last at exit, would walk through all that Django has loaded.
        gc.set_threshold(YOUNG_OBJECTS)
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        paths, self.rewards = distinct(paths), (options["pass_reward"], options["reward_columns"])
        if follow and dry_run:
            raise InputError("--follow stores what it reads, so it cannot be a --dry-run.")
        if dry_run:
            return self._report(summarise(paths, *self.rewards), {}, options["json"])
        if follow:
            require_database()  # A server of its own would be nobody's dashboard.
            return self._follow(paths, options)
        with open_database(current_layout()):
            return self._import(paths, options)

    def _import(self, paths: list[Path], options: dict[str, Any]) -> None:
        if (log := log_to_mirror(paths)) and not options["run"]:
            summary, run = summarise([log]), self._run(paths, options)
            mirror_log(run, log, follows=False)
            return self._report(summary, {"id": run.pk}, options["json"], f"It is in {self._address(run)}")
        summary = Summary()
        found = sources_of(paths, summary.report)
        if streams := streams_among(found, summary.report):
            summary = summary_of(streams, summary.report)
            imports = import_streams(streams, summary.report, *self._name_and_owner(options))
            return self._report_streams(summary, imports, options["json"])
        with (
            closing(Spool(*self.rewards)) as spool,
            Progress(console=self.console, transient=True, disable=not self.console.is_terminal) as progress,
        ):
            sources = progress.track(found, description="Reading")
            spool.read(sources, summary.report).check_not_empty()
            lifecycle.reopen((run := self._run(paths, options)).pk)
            work, bar = Import(run, summary, corrects=not options["run"]), progress.add_task("Storing", total=None)
            work.store(spool, lambda done, total: progress.update(bar, completed=done, total=total))
        work.report()
        runs.finish(run, summary)
        counts = {name: getattr(work, name) for name in ("added_rollouts", "added_points", "changed_rollouts")}
        return self._report(summary, {"id": run.pk} | counts, options["json"], self._outcome(work.changes(), run))

    def _follow(self, paths: list[Path], options: dict[str, Any]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # A shell's background job starts with SIGINT ignored.
            signal.signal(number, signal.default_int_handler)
        if holds_streams(paths):
            return self._follow_streams(paths, options)
        run = self._run(paths, options)
        try:
            lifecycle.reopen(run.pk)
            self._say(f"Following into {self._address(run)}. Ctrl-C ends it.")
            for path in paths:
                if not path.exists():
                    self._say(f"{path} does not exist yet.")
            spool = Spool(*self.rewards, is_live=True)
            mirror_log(run, follow_files(run, paths, spool, not options["run"], self._say), follows=True)
        except StreamsAppearedError:  # They name their own runs.
            Run.objects.filter(pk=run.pk, cursor=0).exclude(origin="").delete()
            return self._follow_streams(paths, options)
        except ClosedRunError as error:
            self._say(str(error))
        except KeyboardInterrupt:
            if not log_to_mirror(paths):  # Our own log says by itself how its run ends.
                with suppress(ClosedRunError):
                    runs.finish(run, Summary())
        if options["json"]:
            self._report(summarise(paths, *self.rewards), {"id": run.pk}, as_json=True)
        return None

    def _follow_streams(self, paths: list[Path], options: dict[str, Any]) -> None:
        imports = follow_streams(paths, *self._name_and_owner(options), self._say, self._address)
        if imports and options["json"]:
            self._report_streams(summarise(paths), imports, as_json=True)

    def _name_and_owner(self, options: dict[str, Any]) -> tuple[str, User]:
        if options["run"] is not None:
            raise InputError("What `rankwise.init` wrote goes into the run of its own id. Leave out --run.")
        return options["name"], self.user(options)

    def _report_streams(self, summary: Summary, imports: list[StreamImport], as_json: bool) -> None:
        counts = {name: sum(getattr(work, name) for work in imports) for name in ("added_rollouts", "added_points")}
        stored = {"id": imports[-1].run.pk, "ids": [work.run.pk for work in imports], "changed_rollouts": 0}
        outcomes = (self._outcome(work.changes(), work.run) for work in imports)
        self._report(summary, stored | counts, as_json, "\n".join(outcomes))

    def _outcome(self, changes: str, run: Run) -> str:
        return (
            f"{changes} It is in {self._address(run)}" if changes else f"All of it was already in {self._address(run)}"
        )

    def _run(self, paths: list[Path], options: dict[str, Any]) -> Run:
        if options["run"] is None:
            name = options["name"].strip() or paths[0].resolve().name
            return runs.run_for(
                [str(path.resolve()) for path in paths], options["pass_reward"], name, self.user(options)
            )
        if run := Run.objects.fed().filter(pk=options["run"]).first():
            return run
        raise InputError(f"There is no run {options['run']} that was imported or opened through the API.")

    def _report(self, summary: Summary, stored: Mapping[str, object], as_json: bool, outcome: str = "") -> None:
        if as_json:
            return self.stdout.write(json.dumps({**summary.as_json(), **stored}))
        report = summary.report
        for problem in report.problems[:SHOWN_PROBLEMS]:
            self.console.print(printable(problem), style="yellow")
        if report.problem_count > SHOWN_PROBLEMS:
            self.console.print(
                f"And {report.problem_count - SHOWN_PROBLEMS:,} more. --json lists them.", style="yellow"
            )
        for remark in report.remarks():
            self._say(remark)
        return self.stdout.write(f"{summary}\n{outcome}".strip())

    def _address(self, run: Run) -> str:
        instance = running_instance(current_layout())
        return instance.url.rstrip("/") + run.get_absolute_url() if instance else f"run {run.pk}"

    def _say(self, text: str) -> None:
        self.console.print(printable(text))


def follow_files(run: Run, paths: Sequence[Path], spool: Spool, corrects: bool, say: Callable[[str], None]) -> Path:
    """Imports files as they are written, until it is interrupted or finds one of our own logs, which it returns.

    A file's faults are told only once it has stopped changing, since it may be half written.
    """
    seen: dict[str, tuple[int, int]] = {}
    doubts: dict[str, list[str]] = {}
    told: set[str] = set()
    with closing(spool):
        while True:
            work, settled, sources = Import(run, corrects=corrects), list[str](), sources_of(paths, ImportReport())
            if (log := log_to_mirror(paths)) and (run.log_offset or not run.cursor):
                return log
            if not run.cursor and streams_among(sources, ImportReport()):
                raise StreamsAppearedError
            for source in (source for source in sources if source.size):
                if seen.get(source.name) == (source.size, source.changed):
                    settled += doubts.pop(source.name, ())
                else:
                    seen[source.name] = (source.size, source.changed)
                    doubts[source.name] = spool.read([source]).problems
            work.store(spool)
            problems = [problem for problem in settled + work.summary.report.problems if problem not in told]
            told.update(problems)
            ingest.feed(run.pk, [Logged(level="warning", message=problem) for problem in problems])
            for problem in problems:
                say(problem)
            if changes := work.changes():
                say(changes)
            time.sleep(POLL_SECONDS)


def log_to_mirror(paths: Sequence[Path]) -> Path | None:
    return own_log(paths[0]) if len(paths) == 1 else None


def mirror_log(run: Run, log: Path, follows: bool) -> None:
    """Copies our own event log into a fed run. It follows through pauses and failures, as a job may be requeued."""
    while True:
        run.refresh_from_db()
        batch = list(islice(read_events(log, run.log_offset), BATCH_EVENTS))
        mirror(run.pk, [event for event, _ in batch], batch[-1][1] if batch else run.log_offset)
        if not batch:
            if not follows or run.status == Status.FINISHED:
                return
            time.sleep(POLL_SECONDS)
