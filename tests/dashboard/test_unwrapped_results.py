from importlib import import_module

from django.apps import apps

from dashboard.tasksets import catalog
from dashboard.tasksets.models import TaskSet
from rankwise import records
from trainer.tasks.builders import program
from trainer.tasks.pins import version_of

MIGRATION = import_module("dashboard.tasksets.migrations.0002_unwrap_results")


def task(name, outputs, function="f", start=""):
    return program(name, "Do it.", [records.IoCase(input="[1]", output=one) for one in outputs], function, start)


def test_results_that_were_stored_in_a_list_of_one_are_unwrapped(admin):
    wrapped = task("wrapped", ["[3]", "[[4, 5]]"])
    others = (
        task("lists", ["[3]", "[4, 5]"]),
        task("annotated", ["[3]"], start="def f(x) -> List[int]:"),
        task("printed", ["[3]"], function=""),
        task("broken", ["[3"]),
        records.Task(id="question", statement="Which?", answer="[3]"),
    )
    for name, format in (("apps", "apps"), ("mixed", "mbpp and verl"), ("contest", "livecodebench")):
        catalog.add(name, "set.jsonl", records.TaskSet(format=format, tasks=(wrapped, *others)), admin)

    MIGRATION.unwrap_results(apps, None)

    unwrapped = [task("wrapped", ["3", "[4, 5]"]), *others]
    assert catalog.tasks_of("apps") == catalog.tasks_of("mixed") == unwrapped
    assert TaskSet.objects.get(name="apps").version == version_of(unwrapped)
    assert catalog.tasks_of("contest") == [wrapped, *others]
