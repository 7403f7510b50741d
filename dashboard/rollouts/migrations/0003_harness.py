from django.db import migrations

from dashboard.fields import AnyTextField


class Migration(migrations.Migration):
    dependencies = [("rollouts", "0002_shadow")]

    operations = [migrations.AddField("group", "harness", AnyTextField(db_default="", default=""))]
