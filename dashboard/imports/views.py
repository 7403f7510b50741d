"""The Import page."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from pydantic import Field, FiniteFloat

from dashboard.accounts.gate import signed_in
from dashboard.imports.runs import queue_import
from dashboard.pages.inputs import Posted, parse_form
from rankwise.errors import RankwiseError
from rankwise.settings import PASS_REWARD


class NewImport(Posted):
    name: str = ""
    pass_reward: FiniteFloat = Field(PASS_REWARD, title="Passing reward")
    reward_columns: str = ""


def import_run(request: HttpRequest) -> HttpResponse:
    error = ""
    if request.method == "POST":
        try:
            new = parse_form(NewImport, request.POST)
            files, asked_at = request.FILES.getlist("files"), timezone.now()
            run = queue_import(files, new.name, new.pass_reward, new.reward_columns, signed_in(request))
            if run.created_at < asked_at:
                messages.info(request, f"You imported these files before as “{run}”, so they go into that run.")
            return redirect(run)
        except RankwiseError as refusal:
            error = str(refusal)
    return render(request, "imports/import.html", {"error": error, "pass_reward": PASS_REWARD})
