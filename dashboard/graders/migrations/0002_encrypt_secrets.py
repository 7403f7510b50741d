from django.apps.registry import Apps
from django.db import migrations

from dashboard.encryption.fields import EncryptedField
from dashboard.encryption.rewriting import replace_rows, stored_rows
from rankwise.endpoints import masked_url


def encrypt(apps: Apps, _: object) -> None:
    endpoint = apps.get_model("graders", "Endpoint")
    rows = stored_rows(endpoint, "id", "name", "url", "key")
    for row in rows:
        if (masked := masked_url(row["url"])) != row["url"]:
            row["url"], row["secret_url"] = masked, row["url"]
    replace_rows(endpoint, rows)


class Migration(migrations.Migration):
    dependencies = [("graders", "0001_initial")]

    operations = [
        migrations.AlterField("endpoint", "key", EncryptedField(blank=True)),
        migrations.AddField("endpoint", "secret_url", EncryptedField(blank=True, default="")),
        migrations.RunPython(encrypt),
    ]
