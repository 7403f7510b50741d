from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("rollouts", "0001_initial"),
        ("runs", "0002_reward_columns"),
    ]

    operations = [
        migrations.AddField(
            model_name="group",
            name="is_shadow",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="group",
            name="shadow_json",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddIndex(
            model_name="group",
            index=models.Index(
                condition=models.Q(("is_shadow", True), ("use", "imported"), _connector="OR"),
                fields=["run"],
                name="groups_of_foreign_credit",
            ),
        ),
    ]
