"""The OpenAPI document, derived from the route table and the record types."""

from collections.abc import Iterable
from typing import Any, get_type_hints

from tickwork.web.calls import Route
from tickwork.web.replies import Problem
from tickwork.web.shapes import Schema, schema_of

# Of the API, not of the package: it changes only when a client would have to.
VERSION = "1"


def document(routes: Iterable[Route], mounted_at: str) -> dict[str, Any]:
    """Returns the document for these routes, as served under the path `mounted_at`."""
    records: dict[str, Schema] = {}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, records)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tickwork", "version": VERSION},
        "servers": [{"url": mounted_at or "/"}],
        "paths": paths,
        "components": {"schemas": records},
    }


def _content(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(route: Route, records: dict[str, Schema]) -> dict[str, Any]:
    returned = schema_of(get_type_hints(route.handler)["return"], records)
    operation: dict[str, Any] = {
        "operationId": route.name,
        "summary": route.handler.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in route.path_names
        ],
        "responses": {
            str(route.status.value): {"description": route.status.phrase, **_content(returned)},
            "default": {
                "description": "A refusal or failure, with its cause.",
                **_content(schema_of(Problem, records)),
            },
        },
    }
    given = route.parameters
    if route.method == "GET":
        operation["parameters"] += [{"name": name, "in": "query", **each._asdict()} for name, each in given.items()]
    elif given:
        required = [name for name, each in given.items() if each.required]
        properties = {name: each.schema for name, each in given.items()}
        body = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(required), **_content(body)}
    return operation
