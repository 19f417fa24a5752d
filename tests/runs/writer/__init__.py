"""The writer: batches, fairness between tenants, and failures of the database."""
