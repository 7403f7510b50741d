from django.db import migrations, models
from django.db.models import Q

WITHOUT_GAGAR = Q(is_shadow=True) | Q(use="imported") | Q(use="trained", kind="mixed", grading="skipped")


class Migration(migrations.Migration):
    dependencies = [("rollouts", "0001_initial")]

    operations = [
        migrations.AddField("group", "is_shadow", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("group", "shadow_json", models.TextField(db_default="", default="")),
        migrations.AddIndex(
            "group", models.Index(fields=["run"], condition=WITHOUT_GAGAR, name="groups_without_gagar")
        ),
    ]
