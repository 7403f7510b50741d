from dataclasses import asdict

import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models

import dashboard.fields
from dashboard.jobs.effects import impact_of
from rankwise.records import Credit, Verdict


def sum_up_earlier_regrades(apps: Apps, _: object) -> None:
    effects, habits = (apps.get_model("jobs", name).objects for name in ("Effect", "PaidHabit"))
    regrades = apps.get_model("jobs", "Regrade").objects.filter(group__kind="mixed").exclude(job__job="teach")
    rows = regrades.exclude(verdict_json="").values_list(
        "job", "group", "group__credit_json", "verdict_json", "credit_json"
    )
    for job, group, trained, verdict, proposed in rows.iterator(chunk_size=50):
        recorded = Credit.model_validate_json(trained) if trained else None
        columns = asdict(
            impact_of(recorded, Verdict.model_validate_json(verdict), Credit.model_validate_json(proposed))
        )
        paid = columns.pop("habits")
        effect = effects.create(source_id=job, group_id=group, **columns)
        habits.bulk_create(habits.model(effect=effect, kind=kind, **pay) for kind, pay in paid.items())


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0002_fallback_causes"),
        ("rollouts", "0002_shadow"),
        ("runs", "0002_reward_columns"),
    ]

    operations = [
        migrations.CreateModel(
            name="Effect",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("result", models.CharField()),
                ("static", models.BooleanField()),
                ("cause", dashboard.fields.AnyTextField()),
                ("credit", models.FloatField()),
                ("moved", models.FloatField()),
                (
                    "group",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="effects", to="rollouts.group"
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="runs.run"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PaidHabit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", dashboard.fields.AnyTextField()),
                ("passers", models.PositiveIntegerField()),
                ("credit", models.FloatField()),
                ("taken", models.FloatField()),
                (
                    "effect",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="habits", to="jobs.effect"
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.UniqueConstraint(fields=("source", "group"), name="one_effect_per_source_and_group"),
        ),
        migrations.RunPython(sum_up_earlier_regrades, migrations.RunPython.noop),
    ]
