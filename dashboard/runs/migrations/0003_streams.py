import django.db.models.deletion
from django.db import migrations, models

import dashboard.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_reward_columns"),
    ]

    operations = [
        migrations.AddField(
            model_name="rewind",
            name="step",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="rewind",
            name="time",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="client_id",
            field=dashboard.fields.AnyTextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="trainer",
            field=dashboard.fields.AnyTextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="trainer_config_json",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.CreateModel(
            name="Stream",
            fields=[
                ("uuid", models.UUIDField(primary_key=True, serialize=False)),
                ("attempt", models.PositiveIntegerField()),
                ("offset", models.BigIntegerField(default=0)),
                ("from_step", models.BigIntegerField(null=True)),
                ("opened_at", models.FloatField()),
                ("last_line_at", models.FloatField()),
                ("ended_json", models.TextField(default="")),
                (
                    "run",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="streams", to="runs.run"
                    ),
                ),
            ],
        ),
    ]
