"""Finds the ways in which a newer OpenAPI document breaks a program that was written against an older one.

Every request that was valid must still be accepted, and every reply must be one that was possible before. Replies may
gain keys, and their enums may gain values. If a keyword is too complex to compare, any change to it counts as a break.
"""

_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_EXACT = ("pattern", "format", "multipleOf", "uniqueItems", "propertyNames", "patternProperties", "allOf", "not")
_ALL_TYPES = ("object", "array", "string", "number", "boolean", "null")


def breaks(old, new):
    found = []
    for path, methods in old["paths"].items():
        for method, operation in methods.items():
            now = new["paths"].get(path, {}).get(method)
            faults = _operation(old, new, operation, now) if now else ["is gone"]
            found += [f"{method.upper()} {path}: {fault}" for fault in faults]
    return found


def _operation(old_document, new_document, old, new):
    sent, received = _Schemas(old_document, new_document, sent=True), _Schemas(new_document, old_document, sent=False)
    if new.get("security") and not old.get("security"):
        yield "now needs a key"
    yield from sent.misfits(_parameters(old), _parameters(new), "parameters")
    old_body, new_body = old.get("requestBody", {}), new.get("requestBody", {})
    if new_body.get("required") and not old_body.get("required"):
        yield "now needs a body"
    for kind, content in old_body.get("content", {}).items():
        if kind in new_body.get("content", {}):
            yield from sent.misfits(content["schema"], new_body["content"][kind]["schema"], "body")
        else:
            yield f"no longer takes {kind}"
    for status, reply in old["responses"].items():
        if status not in new["responses"]:
            yield f"no longer answers {status}"
            continue
        for kind, content in reply.get("content", {}).items():
            if now := new["responses"][status].get("content", {}).get(kind):
                yield from received.misfits(now.get("schema", {}), content.get("schema", {}), status)
            else:
                yield f"no longer answers {status} with {kind}"


def _parameters(operation):
    """An operation's parameters, as the schema of one object."""
    named = {f"{each['in']} {each['name']}": each for each in operation.get("parameters", ())}
    required = [name for name, each in named.items() if each.get("required")]
    return {"type": "object", "properties": {n: each["schema"] for n, each in named.items()}, "required": required}


class _Schemas:
    """Checks that every value of a `given` schema fits a `wanted` one. Each is from a different document.

    For requests (`sent`), the old schema is the given one. For replies, the new schema is.
    """

    def __init__(self, given_document, wanted_document, *, sent):
        self._documents, self._sent = (given_document, wanted_document), sent
        self._within = set()

    def misfits(self, given, wanted, where):
        if (pair := (id(given), id(wanted))) in self._within:  # A schema can contain itself.
            return []
        self._within.add(pair)
        found, choices = [], _choices(wanted, self._documents[1])
        for one in _choices(given, self._documents[0]):
            fitting = (one["type"], "number" if one["type"] == "integer" else None)
            tries = [list(self._compare(one, choice, where)) for choice in choices if choice["type"] in fitting]
            verb = "can no longer be" if self._sent else "can now be"
            found += min(tries, key=len, default=[f"{where} {verb} {one['type']}"])
        self._within.remove(pair)
        return found

    def _compare(self, given, wanted, where):
        if self._sent:
            yield from (f"{where} has a stricter {keyword}" for keyword in _tightened(given, wanted))
        elif "enum" in wanted and "enum" in given and not set(wanted["enum"]) <= set(given["enum"]):
            yield f"{where} has lost a value"
        if given["type"] == "array" and ("items" in wanted or "prefixItems" in wanted):
            yield from self.misfits(_items(given), _items(wanted), f"{where}[]")
        if given["type"] == "object":
            yield from self._compare_keys(given, wanted, where)

    def _compare_keys(self, given, wanted, where):
        have, want = given.get("properties", {}), wanted.get("properties", {})
        for name in have if self._sent else want:
            if name in have and name in want:
                yield from self.misfits(have[name], want[name], f"{where}.{name}")
            else:
                yield f"{where}.{name} is gone"
        for name in wanted.get("required", ()):
            if name not in given.get("required", ()) and (self._sent or name in have):
                yield f"{where}.{name} {'is now required' if self._sent else 'can now be missing'}"
        others, wanted_others = given.get("additionalProperties", True), wanted.get("additionalProperties", True)
        if self._sent and others is not False and wanted_others is False:
            yield f"{where} no longer takes other keys"
        elif others is not False and isinstance(wanted_others, dict):
            yield from self.misfits(others if isinstance(others, dict) else {}, wanted_others, f"{where}.*")


def _tightened(old, new):
    """The keywords with which `new` refuses a value that `old` accepted."""
    if "enum" in new and not ("enum" in old and set(old["enum"]) <= set(new["enum"])):
        yield "enum"
    yield from (key for key in _UPPER_BOUNDS if key in new and new[key] < old.get(key, float("inf")))
    yield from (key for key in _LOWER_BOUNDS if key in new and new[key] > old.get(key, float("-inf")))
    yield from (key for key in _EXACT if key in new and new[key] != old.get(key))


def _items(schema):
    return {"anyOf": schema["prefixItems"]} if "prefixItems" in schema else schema.get("items", {})


def _choices(schema, document):
    """The alternatives of a schema, each with one type."""
    if "$ref" in schema:
        target = document
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        return _choices(target, document)
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for each in alternatives for choice in _choices(each, document)]
    kinds = schema.get("type", _ALL_TYPES)
    only = {"enum": [schema["const"]]} if "const" in schema else {}
    return [schema | only | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds)]
