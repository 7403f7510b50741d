"""From an uploaded file to a stored task set, for the page and the API alike."""

import re

from django.core.files.uploadedfile import UploadedFile
from django.db import IntegrityError
from django.utils.text import slugify

from dashboard.accounts.models import User
from dashboard.tasksets import catalog
from dashboard.tasksets.models import TaskSet
from trainer.config import DEMO_TASKS
from trainer.errors import InputError
from trainer.tasks import parse_tasks

MAX_MEBIBYTES = 256
MAX_NAME_LENGTH = 80
EXTENSIONS = re.compile(r"(\.(jsonl?|ndjson|txt|gz))+$", re.IGNORECASE)


def upload(file: "UploadedFile[bytes]", name: str, owner: User) -> TaskSet:
    """Raises InputError. Without a name, the set is named after the file."""
    file_name = file.name or "upload"
    slug = slugify((name.strip() or EXTENSIONS.sub("", file_name)).replace(".", "-"))[:MAX_NAME_LENGTH]
    if not slug:
        raise InputError("Give the set a name with Latin letters or digits in it.")
    if slug == DEMO_TASKS:
        raise InputError(f'"{DEMO_TASKS}" is the name of the built-in set. Choose another.')
    if (file.size or 0) > MAX_MEBIBYTES * 2**20:
        raise InputError(f"{file_name} is larger than {MAX_MEBIBYTES} MiB. Split it into several sets.")
    parsed = parse_tasks(file.read(), file_name)
    try:
        return catalog.add(slug, file_name, parsed, owner)
    except IntegrityError:
        raise InputError(f'A task set named "{slug}" exists already. Choose another name.') from None
