from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tenants", "0001_initial")]

    operations = [
        migrations.AddField(model_name="vaultmodel", name="api", field=models.CharField(max_length=16, null=True)),
    ]
