from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0018_erasure"),
    ]

    operations = [
        migrations.CreateModel(
            name="DirectCall",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("run_id", models.BigIntegerField(unique=True)),
                ("key_id", models.BigIntegerField()),
                ("digest", models.CharField(max_length=32)),
                ("is_fetched", models.BooleanField(default=False)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("is_fetched", False)), fields=("digest",), name="one_unfetched_call"
                    )
                ],
            },
        ),
    ]
