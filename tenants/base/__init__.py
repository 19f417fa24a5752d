"""What all the server's packages share: errors, schemas, limits, time, money, pub/sub and idempotency."""
