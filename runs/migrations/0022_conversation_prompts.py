from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0021_completions")]

    operations = [
        migrations.AddField(model_name="prompt", name="conversation_id", field=models.BigIntegerField(null=True)),
        migrations.AddIndex(
            model_name="prompt",
            index=models.Index(
                condition=models.Q(("conversation_id__isnull", False)),
                fields=["conversation_id"],
                name="prompt_by_conversation",
            ),
        ),
    ]
