"""The rules that hold for every route: authentication, errors, paging, ETags and idempotency."""
