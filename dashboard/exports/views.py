"""The files that a run can be exported as. The API serves them, and the Export tab lists them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404

from dashboard.exports import tables
from dashboard.exports.encodings import curves_csv, jsonl, parquet
from dashboard.exports.tables import case_line
from dashboard.pages.downloads import streamed_download
from dashboard.runs.models import Run
from dashboard.tabs import render_tab


@dataclass(frozen=True)
class Export:
    title: str
    description: str
    files: dict[str, Callable[[Run], Iterator[bytes]]]


def _groups(run: Run) -> Iterator[bytes]:
    for group in tables.in_batches(run.group_set.filter(superseded=False), "rankings"):
        yield case_line(group, group.verdict_json)


EXPORTS = (
    Export("Curves", "Every point, as key, step, time and value.", {"curves.csv": curves_csv}),
    Export(
        "Rollouts",
        "One row each, with its transcript, patch, test result, rank and advantage.",
        {
            "rollouts.jsonl": lambda run: jsonl(tables.rollouts(run)),
            "rollouts.parquet": lambda run: parquet(tables.rollouts(run)),
        },
    ),
    Export(
        "Annotations",
        "Labels and comments, with their places and authors.",
        {
            "annotations.jsonl": lambda run: jsonl(tables.annotations(run)),
            "annotations.parquet": lambda run: parquet(tables.annotations(run)),
        },
    ),
    Export(
        "Preference pairs",
        "Prompt, chosen and rejected, as TRL's DPOTrainer reads them.",
        {
            "preferences-people.jsonl": lambda run: jsonl(tables.preferences(run, "people")),
            "preferences-grader.jsonl": lambda run: jsonl(tables.preferences(run, "grader")),
        },
    ),
    Export(
        "SFT data",
        "The top-ranked rollouts of each group, as chat messages.",
        {
            "sft-people.jsonl": lambda run: jsonl(tables.demonstrations(run, "people")),
            "sft-grader.jsonl": lambda run: jsonl(tables.demonstrations(run, "grader")),
        },
    ),
    Export("Groups", "With their tasks, verdicts and advantages, for rankwise grade.", {"groups.jsonl": _groups}),
)


def download(run: Run, file: str) -> StreamingHttpResponse:
    files = {name: write for export in EXPORTS for name, write in export.files.items()}
    if file not in files:
        raise Http404(f"The exports are {', '.join(files)}.")
    stem, _, extension = file.partition(".")
    return streamed_download(files[file](run), f"{run.name[:60]}-{stem}", extension)


def export_tab(request: HttpRequest, run_id: int) -> HttpResponse:
    return render_tab(request, get_object_or_404(Run, pk=run_id), "exports/tab.html", exports=EXPORTS)
