"""Checks bodies and events against the types of the official clients."""

import json

import pydantic

_adapters = {}


def undeclared(value, path=""):
    """The members that no type declares. The clients' models keep them instead of refusing them."""
    if isinstance(value, list):
        return [found for item in value for found in undeclared(item, path)]
    if not isinstance(value, pydantic.BaseModel):
        return []
    inner = [undeclared(getattr(value, name), f"{path}.{name}") for name in type(value).model_fields]
    return [f"{path}.{name}" for name in value.model_extra or {}] + [
        found for each in inner for found in each
    ]


def check(kind, data, also=()):
    """Validates without coercion. `also` names the members that the client's types lack."""
    if id(kind) not in _adapters:
        _adapters[id(kind)] = pydantic.TypeAdapter(kind)
    value = _adapters[id(kind)].validate_json(json.dumps(data), strict=True)
    assert [path for path in undeclared(value) if not path.endswith(tuple(also))] == []
    return data


def named_events(response):
    """The events of a stream in which each is named for its type, without comments."""
    assert (response.status, response.headers.get_content_type()) == (200, "text/event-stream"), (
        response.read()
    )
    *blocks, rest = response.read().decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        if not block.startswith(":"):
            name, data = block.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
    return events
