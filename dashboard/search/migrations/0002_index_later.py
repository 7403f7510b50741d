import django.contrib.postgres.indexes
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("search", "0001_initial")]

    operations = [
        migrations.RemoveIndex(model_name="passage", name="passage_trigrams"),
        # The stored passages wait for a worker too, so that an upgrade does not wait for the index to be built again.
        migrations.AddField(model_name="passage", name="is_indexed", field=models.BooleanField(default=False)),
        migrations.AddIndex(
            model_name="passage",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(is_indexed=True),
                fields=["text"],
                name="passage_trigrams",
                opclasses=["gin_trgm_ops"],
            ),
        ),
        migrations.AddIndex(
            model_name="passage",
            index=models.Index(condition=models.Q(is_indexed=False), fields=["id"], name="waiting_passages"),
        ),
    ]
