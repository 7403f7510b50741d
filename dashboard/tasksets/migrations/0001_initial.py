import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import dashboard.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="TaskSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=80, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("file_name", dashboard.fields.AnyTextField()),
                ("format", models.CharField()),
                ("size", models.PositiveIntegerField()),
                ("has_demonstrations", models.BooleanField()),
                ("has_targets", models.BooleanField()),
                ("problems_json", models.TextField()),
                (
                    "check_status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("finished", "Finished"),
                            ("stopped", "Stopped"),
                            ("failed", "Failed"),
                        ],
                        default="queued",
                    ),
                ),
                ("check_done", models.PositiveIntegerField(default=0)),
                ("check_total", models.PositiveIntegerField(default=0)),
                ("check_cause", dashboard.fields.AnyTextField(default="")),
                ("report_json", models.TextField(default="")),
                ("owner", models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, to=settings.AUTH_USER_MODEL)),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("record_json", models.TextField()),
                (
                    "task_set",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tasks", to="tasksets.taskset"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
    ]
