"""The API's OpenAPI description, made from the route table."""

from importlib.metadata import version
from typing import Any, get_args

import msgspec

from tradeonce.actors.limits import Budget
from tradeonce.routes import ACCOUNT, ISSUE, ROUTES, Access, Problem, Route

_REF = "#/components/schemas/{name}"


def describe() -> dict[str, Any]:
    routes = (*ROUTES.values(), ISSUE)
    kinds = [Problem, Access, Budget, *(kind for route in routes for kind in (*_bodies(route), route.result))]
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REF)
    schema = dict(zip(kinds, schemas, strict=True))
    problem = {"default": _content("A problem document", schema[Problem], "application/problem+json")}
    account = _parameter("account", "path", {"type": "string"})

    def plain(summary: str, content: dict[str, Any], **more: Any) -> dict[str, Any]:
        return {"get": {"summary": summary, "responses": {"200": content, **problem}, **more}}

    fine = _content("Yes", {"type": "object"})
    paths = {
        "/healthz": plain("Whether the daemon is alive", fine, security=[]),
        "/readyz": plain("Whether every account can trade", fine, security=[]),
        f"{ACCOUNT}/readyz": plain("Whether this account can trade", fine, security=[], parameters=[account]),
        "/metrics": plain("Prometheus metrics", _content("The metrics", {"type": "string"}, "text/plain")),
        "/v1/accounts": plain("The token and its accounts", _content("The token", schema[Access])),
    }
    for route in routes:
        operation = _operation(route, schema, components)
        operation["parameters"].insert(0, account)
        operation["responses"] |= problem
        paths.setdefault(ACCOUNT + route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "tradeonce", "version": version("tradeonce")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schema: dict[Any, Any], components: dict[str, Any]) -> dict[str, Any]:
    key = _parameter("key", "path", {"type": "string", "minLength": 1, "maxLength": 200})
    media_type = "text/event-stream" if route.name == "events" else "application/json"
    result = _content("The result", schema[route.result], media_type)
    operation: dict[str, Any] = {
        "operationId": route.name,
        "summary": route.summary,
        "description": f"Least role: {route.role}. An agent may {'also' if route.agent else 'not'} call it.",
        "parameters": [key] if "{key}" in route.path else [],
        "responses": {"204": {"description": "Done"}} if route.result is None else {"200": result},
    }
    bodies = [components[schema[kind]["$ref"].rpartition("/")[2]] for kind in _bodies(route)]
    if route.in_query:
        for name, field in bodies[0]["properties"].items():
            operation["parameters"].append(_parameter(name, "query", field, name in bodies[0]["required"]))
        return operation
    if route.method == "PUT":
        operation["parameters"].append(_parameter("wait", "query", components["Wait"]["properties"]["wait"], False))
        operation["responses"] = {"201": result | {"description": "New"}, "200": result | {"description": "A repeat"}}
    bodies = [body | {"required": [name for name in body["required"] if name != "key"]} for body in bodies]
    if route is ISSUE:
        more = {"in_addition_to": {"type": "string"}, "run_budget": schema[Budget]}
        bodies = [body | {"properties": body["properties"] | more} for body in bodies]
        operation["description"] = "Only for an agent, which places the key with a PUT that has no body."
    body = bodies[0] if len(bodies) == 1 else {"anyOf": bodies}
    operation["requestBody"] = _content("Decimals may be strings or numbers", body)
    return operation


def _bodies(route: Route) -> tuple[Any, ...]:
    return get_args(route.arguments) or (route.arguments,)


def _parameter(name: str, place: str, schema: dict[str, Any], required: bool = True) -> dict[str, Any]:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _content(description: str, schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": schema}}}
