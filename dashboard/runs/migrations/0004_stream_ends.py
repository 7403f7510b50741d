from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0003_streams"),
    ]

    operations = [
        migrations.RemoveField(model_name="stream", name="has_ended"),
        migrations.AddField(model_name="stream", name="ended_json", field=models.TextField(default="")),
    ]
