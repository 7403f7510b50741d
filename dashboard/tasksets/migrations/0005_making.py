from django.conf import settings
from django.db import migrations, models

from dashboard.encryption.fields import EncryptedField
from dashboard.fields import AnyTextField

STATUSES = [(name, name.title()) for name in ("queued", "running", "finished", "stopped", "failed")]


def _id() -> "models.BigAutoField[int, int]":
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    dependencies = [("tasksets", "0004_audit"), ("graders", "0002_encrypt_secrets")]

    operations = [
        migrations.AddField("taskset", "check_note", AnyTextField(db_default="", default="")),
        migrations.AddField(
            "taskset",
            "copied_from",
            models.ForeignKey("tasksets.taskset", models.PROTECT, null=True, related_name="+"),
        ),
        migrations.CreateModel(
            "PrivateRepository",
            [
                ("id", _id()),
                ("address", models.CharField(unique=True)),
                ("token", EncryptedField(blank=True, default="")),
                ("is_shared", models.BooleanField(default=False)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("owner", models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)),
            ],
            options={"ordering": ["address"]},
        ),
        migrations.CreateModel(
            "Making",
            [
                ("id", _id()),
                ("name", models.SlugField(max_length=80)),
                ("request_json", models.TextField()),
                ("status", models.CharField(choices=STATUSES, default="queued")),
                ("is_stopping", models.BooleanField(default=False)),
                ("deaths", models.PositiveIntegerField(default=0)),
                ("cause", AnyTextField(default="")),
                ("progress_json", models.TextField(default="{}")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("owner", models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)),
                ("writer", models.ForeignKey("graders.graderversion", models.PROTECT, null=True)),
                ("task_set", models.OneToOneField("tasksets.taskset", models.SET_NULL, null=True)),
            ],
            options={"ordering": ["-pk"]},
        ),
    ]
