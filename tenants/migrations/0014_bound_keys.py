from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tenants", "0013_user_tokens")]

    operations = [migrations.AddField("apikey", "agent_id", models.BigIntegerField(null=True))]
