"""Compatibility with Norns' REST and socket protocols, so that programs written with `norns-sdk` work unchanged.

`rest` adapts request bodies and replies, and `sockets` holds what the two sockets send for Norns' sake.

Three parts of the protocol live in lower layers, which may not import this package:

- `agents.norns_config` reads `model_config`, which is stored as part of an agent's definition.
- `runs.serializers` has `failure_inspector`, which is a field of every serialized run.
- `runs.model_requests` makes roles alternate for workers built on LiteLLM. The dashboard shows that same request.
"""
