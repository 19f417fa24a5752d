"""Prometheus metrics, OpenTelemetry spans and structured logs. `observer` feeds all three from the writer's commits."""
