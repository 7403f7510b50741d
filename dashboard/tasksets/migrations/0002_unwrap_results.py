"""Sets read from APPS's shape were stored with each result in a list of one, and a result is now compared as it is."""

import json
import re
from typing import Any

from django.db import migrations

from rankwise import records
from trainer.tasks.pins import version_of

# The reader's rule as it stood when this was written, so that a later change to the reader does not change this.
SEQUENCE = re.compile(r"\b(?:list|tuple|sequence)\b", re.IGNORECASE)
LIST_MAKER = re.compile(r"(\[.*\]|(sorted|list)\(.*\))\s*")


def unwrap_results(apps: Any, _: object) -> None:
    for task_set in apps.get_model("tasksets", "TaskSet").objects.filter(format__regex="apps|verl"):
        changed = [row.pk for row in task_set.tasks.iterator(chunk_size=50) if unwrap(row)]
        if changed:
            rows = task_set.tasks.iterator(chunk_size=50)
            task_set.version = version_of(records.Task.model_validate_json(row.record_json) for row in rows)
            task_set.save(update_fields=["version"])


def unwrap(row: Any) -> bool:
    task = json.loads(row.record_json)
    try:
        results = [json.loads(case["output"]) for case in task["cases"]] if task.get("function") else []
    except (ValueError, RecursionError):
        return False
    if not results or not all(isinstance(result, list) and len(result) == 1 for result in results):
        return False
    context = "\n".join([task["statement"], *task["files"].values(), *(task["reference"] or {}).values()])
    if max(map(depth, results)) <= least_depth(task["function"], context):
        return False
    for case, (result,) in zip(task["cases"], results, strict=True):
        case["output"] = json.dumps(result)
    row.record_json = json.dumps(task)
    row.save(update_fields=["record_json"])
    return True


def depth(value: object) -> int:
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


def least_depth(name: str, context: str) -> int:
    if annotation := re.search(rf"def {name}\([^)]*\)\s*->([^:\n]*)", context):
        return len(SEQUENCE.findall(annotation[1].partition(",")[0]))
    bodies = re.findall(rf"^( *)def {name}\((.*(?:\n(?:\1[ \t].*)?)*)", context, re.MULTILINE)
    returned = [value for _, body in bodies for value in re.findall(r"\breturn\b *(.*)", body)]
    return int(bool(returned) and all(map(LIST_MAKER.fullmatch, returned)))


class Migration(migrations.Migration):
    dependencies = [("tasksets", "0001_initial")]
    operations = [migrations.RunPython(unwrap_results, migrations.RunPython.noop)]
