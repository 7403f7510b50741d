from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tasksets", "0003_versions")]

    operations = [
        migrations.AddField("taskset", "check_audits", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("taskset", "audit_json", models.TextField(db_default="", default="")),
    ]
