"""The dashboard and its API on loopback. It acts with its user's credentials, so it answers no other site."""

import errno
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import PurePath
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs

from tickwork.errors import TickworkError
from tickwork.scheduler import Scheduler
from tickwork.web.calls import JSON_HEADERS, Api, Call, Reply, answer
from tickwork.web.routes import ROUTES

API = "/api"
# Arguments may be 1 MB as compact JSON, and clients may send them with spaces.
MAX_BODY = 2_500_000

# Any port, because a tunnel or a container may forward from another one.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", re.IGNORECASE)
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    **JSON_HEADERS,
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}


@contextmanager
def serving(scheduler: Callable[[], Scheduler], log_groups: Sequence[str], port: int) -> Iterator[str]:
    """Serves from a background thread, and yields the URL. `scheduler` is called for each request. Port 0 is any."""
    try:
        server = _Server(port, lambda: Api(scheduler(), log_groups, API))
    except (OSError, OverflowError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "is in use" if taken else f"can't be used ({error})"
        raise TickworkError(
            f"Port {port} {cause}. Choose another with --port, or any free one with --port 0."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="tickwork-dashboard", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    # On Windows this would let two servers share a port.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = 64

    def __init__(self, port: int, api: Callable[[], Api]) -> None:
        self.api = api
        folder = files(__package__) / "static"
        self.static = {f"/{file.name}": file for file in folder.iterdir() if PurePath(file.name).suffix in _TYPES}
        self.static["/"] = self.static["/index.html"]
        # Told of all the scripts at once, a browser needn't find them one level of imports at a time.
        self.preloads = ", ".join(f"<{path[1:]}>; rel=modulepreload" for path in self.static if path.endswith(".js"))
        super().__init__(("127.0.0.1", port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A browser hangs up whenever its user leaves a page that is still loading.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, message: str, **headers: str) -> None:
        self.reply = Reply.of_problem(status, message)
        self.headers = headers


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            body = self._body()
            self._refuse_strangers(path)
            if self.command in ("GET", "HEAD") and (file := self.server.static.get(path)):
                kind = f"{_TYPES[PurePath(file.name).suffix]}; charset=utf-8"
                preloads = {"Link": self.server.preloads} if file.name == "index.html" else {}
                self._send(HTTPStatus.OK, file.read_bytes(), {"Content-Type": kind, **preloads})
            else:
                reply = self._call(path, query, body)
                self._send(reply.status, reply.body.encode(), {})
        except _Refused as refusal:
            self._send(refusal.reply.status, refusal.reply.body.encode(), refusal.headers)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def _refuse_strangers(self, path: str) -> None:
        host = self.headers.get("Host", "")
        if not _OWN_HOST.fullmatch(host):
            raise _Refused(HTTPStatus.FORBIDDEN, f"The Host is {host!r:.100}. Use 127.0.0.1 or localhost.")
        foreign = self.headers.get("Origin") not in (None, f"http://{host}")
        # An image or a script has no Origin. Another site may link to the page, and do nothing else.
        linked = path == "/" and self.command == "GET" and self.headers.get("Sec-Fetch-Dest") == "document"
        if foreign or (self.headers.get("Sec-Fetch-Site") not in (None, "none", "same-origin") and not linked):
            raise _Refused(HTTPStatus.FORBIDDEN, "The request comes from another site.")

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not re.fullmatch(r"[0-9]{1,18}", length):
            raise _Refused(HTTPStatus.LENGTH_REQUIRED, "Give the body's size in Content-Length.")
        if int(length) > MAX_BODY:
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The body is over {MAX_BODY:,} bytes.")
        return self.rfile.read(int(length))

    def _call(self, path: str, query: str, body: bytes) -> Reply:
        inner = path.removeprefix(API) if path.startswith(API) else ""
        found = {route.method: (route, given) for route in ROUTES if (given := route.match(inner)) is not None}
        if not found:
            raise _Refused(HTTPStatus.NOT_FOUND, f"There is no {path:.200}. {API}/openapi.json lists the routes.")
        if self.command not in found:
            allowed = ", ".join(found)
            raise _Refused(HTTPStatus.METHOD_NOT_ALLOWED, f"{path:.200} takes only {allowed}.", Allow=allowed)
        if body and self.headers.get_content_type() != "application/json":
            raise _Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the body with Content-Type: application/json.")
        route, given = found[self.command]
        return answer(route, self.server.api, Call(given, parse_qs(query), body))

    def _send(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, **headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal belongs to the command that serves."""
