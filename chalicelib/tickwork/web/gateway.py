"""The API behind API Gateway."""

import os
from collections.abc import Callable, Sequence

from chalice.app import Authorizer, Blueprint, ChaliceAuthorizer, IAMAuthorizer, Response

from tickwork.errors import DefinitionError
from tickwork.scheduler import Scheduler
from tickwork.web.calls import JSON_HEADERS, Api, Call, Route, answer
from tickwork.web.routes import ROUTES


def blueprint(
    scheduler: Scheduler,
    *,
    authorizer: Authorizer | ChaliceAuthorizer | None = None,
    log_groups: Sequence[str] | None = None,
) -> Blueprint:
    """The API, for `app.register_blueprint`. Every route needs IAM authorization, or else `authorizer`'s.

    `log_groups` are where runs' logs are looked for: by default, that of this stage's function named `worker`.
    """
    if not isinstance(authorizer, Authorizer | ChaliceAuthorizer | None):
        raise DefinitionError(f"authorizer is {authorizer!r:.80}. Use one of Chalice's, or leave it out for IAM.")
    if isinstance(log_groups, str):
        raise DefinitionError(f"log_groups is one string. Use a list: [{log_groups!r}].")
    # Routes only. They run in the app's own API function, whereas any other handler of a blueprint would get a
    # Lambda that imports this module and never the user's jobs.
    routes = Blueprint(__name__)
    guard = authorizer or IAMAuthorizer()
    groups = _worker_log_groups() if log_groups is None else log_groups
    for route in ROUTES:
        view = _view(routes, route, scheduler, groups)
        routes.route(route.path, methods=[route.method], name=f"tickwork_{route.name}", authorizer=guard)(view)
    return routes


def _worker_log_groups() -> list[str]:
    # Chalice names the API's function APP-STAGE, and each other function APP-STAGE-NAME.
    function = os.environ.get("AWS_LAMBDA_FUNCTION_NAME")
    return [f"/aws/lambda/{function}-worker"] if function else []


def _view(routes: Blueprint, route: Route, scheduler: Scheduler, groups: Sequence[str]) -> Callable[..., Response]:
    def view(**path: str) -> Response:
        request = routes.current_request
        given = request.query_params
        query = {name: given.getlist(name) for name in given} if given else {}
        mounted_at = str(request.context.get("path") or request.path).rsplit("/", route.path.count("/"))[0]
        reply = answer(route, lambda: Api(scheduler, groups, mounted_at), Call(path, query, request.raw_body))
        return Response(reply.body, dict(JSON_HEADERS), reply.status)

    return view
