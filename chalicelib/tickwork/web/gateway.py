"""The API behind API Gateway."""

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
    """Makes the JSON API's routes, for `app.register_blueprint`.

    Args:
        scheduler: What the routes read and act on.
        authorizer: One of Chalice's, which guards every route. By default, IAM.
        log_groups: Where runs' logs are looked for. By default, in those of this stage's functions named `worker`
            and `worker_<queue>`.

    Returns:
        A Chalice blueprint that has only routes.

    Raises:
        DefinitionError: `authorizer` isn't one of Chalice's, or `log_groups` isn't a list.
    """
    if not isinstance(authorizer, Authorizer | ChaliceAuthorizer | None):
        raise DefinitionError(f"authorizer is {authorizer!r:.80}. Use one of Chalice's, or leave it out for IAM.")
    if isinstance(log_groups, str):
        raise DefinitionError(f"log_groups is one string. Use a list: [{log_groups!r}].")
    # Routes only. They run in the app's own API function, whereas any other handler of a blueprint would get a
    # Lambda that imports this module and never the user's jobs.
    routes = Blueprint(__name__)
    guard = authorizer or IAMAuthorizer()
    for route in ROUTES:
        view = _view(routes, route, scheduler, log_groups)
        routes.route(route.path, methods=[route.method], name=f"tickwork_{route.name}", authorizer=guard)(view)
    return routes


def _view(
    routes: Blueprint, route: Route, scheduler: Scheduler, groups: Sequence[str] | None
) -> Callable[..., Response]:
    def view(**path: str) -> Response:
        request = routes.current_request
        given = request.query_params
        query = {name: given.getlist(name) for name in given} if given else {}
        mounted_at = str(request.context.get("path") or request.path).rsplit("/", route.path.count("/"))[0]
        reply = answer(route, lambda: Api(scheduler, groups, mounted_at), Call(path, query, request.raw_body))
        return Response(reply.body, dict(JSON_HEADERS), reply.status)

    return view
