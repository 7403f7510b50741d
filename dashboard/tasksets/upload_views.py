"""The pages that add a task set."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from dashboard.accounts.gate import signed_in
from dashboard.tasksets import catalog, uploads
from dashboard.uploads import storage
from dashboard.uploads.models import Upload
from rankwise.errors import InputError
from trainer.tasks import UnknownFormatError, hub
from trainer.tasks.columns import ROLES, Columns, guess
from trainer.tasks.reading import first_rows


def task_set_list(request: HttpRequest) -> HttpResponse:
    error = ""
    if request.method == "POST":
        try:
            file, name = next(iter(request.FILES.getlist("file")), None), request.POST.get("name", "")
            return redirect(uploads.upload(file, dataset := request.POST.get("dataset", ""), name, signed_in(request)))
        except UnknownFormatError:
            upload = (
                storage.keep(file, signed_in(request))
                if file
                else Upload.objects.create(
                    name=hub.PREFIX + dataset.strip().removeprefix(hub.PREFIX), owner=signed_in(request)
                )
            )
            return redirect(reverse("task_set_columns", args=[upload.pk], query={"name": name}))
        except InputError as refusal:
            error = str(refusal)
    task_sets = catalog.listed().select_related("owner")
    context = {"task_sets": task_sets, "error": error, "checking": any(one.is_checking for one in task_sets)}
    return render(request, "tasksets/list.html", context)


def map_columns(request: HttpRequest, upload_id: int) -> HttpResponse:
    """For a table in no known format. Its first rows are shown as they were read."""
    upload = get_object_or_404(Upload, pk=upload_id, run=None, owner=signed_in(request))
    columns = {role: column for role in ROLES if (column := request.POST.get(role))}
    name, error, table = request.POST.get("name", request.GET.get("name", "")), "", None
    try:
        with storage.fetched([upload]) as (file,):
            sources = file.unpacked() if upload.parts.exists() else hub.hub_sources(upload.name)
            table = first_rows(sources)
            if request.method == "POST":
                stored = uploads.store(sources, upload.name, name, signed_in(request), Columns(columns).columns)
                upload.delete()
                return redirect(stored)
    except InputError as refusal:
        error = str(refusal)
    names = list(dict.fromkeys(column for row in table or () for column in row.raw))
    context = {
        "upload": upload,
        "name": name,
        "error": error,
        "columns": names,
        "rows": [[row.raw.get(column) for column in names] for row in table or ()],
        "roles": [
            (role, about, columns.get(role) if request.POST else guess(role, names)) for role, about in ROLES.items()
        ],
    }
    return render(request, "tasksets/columns.html", context)
