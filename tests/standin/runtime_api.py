"""The HTTP API from which Lambda's runtime client takes its invocations, served on loopback."""

import json
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PREFIX = "/2018-06-01/runtime/"


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "null")

    def answer(self, status, document, headers=()):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class LoopbackServer(ThreadingHTTPServer):
    """It serves from the moment that it is made, until `close`."""

    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """A client that is killed in the middle of a request is an everyday event here."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(QuietHandler):
    def do_GET(self):
        assert self.path == f"{_PREFIX}invocation/next"
        self.server.said.put(("next", None))
        if invocation := self.server.invocations.get():
            self.answer(200, *invocation)
        else:
            self.close_connection = True

    def do_POST(self):
        """An invocation's response or error, or an error of the import."""
        self.server.said.put((self.path.rpartition("/")[2], self.body()))
        self.answer(202, {"status": "OK"})


class RuntimeApi(LoopbackServer):
    """`said` gets what the runtime does, as pairs: ("next", None), ("response", value) or ("error", details)."""

    def __init__(self):
        self.said, self.invocations = queue.Queue(), queue.Queue()
        super().__init__(_Handler)

    def hand_over(self, event, function_arn, deadline):
        """Answers the runtime's request for its next invocation. `deadline` is in seconds since 1970."""
        headers = {
            "Lambda-Runtime-Aws-Request-Id": uuid.uuid4(),
            "Lambda-Runtime-Deadline-Ms": int(deadline * 1000),
            "Lambda-Runtime-Invoked-Function-Arn": function_arn,
            "Lambda-Runtime-Trace-Id": f"Root=1-{int(deadline):08x}-{uuid.uuid4().hex[:24]};Sampled=0",
        }
        self.invocations.put((event, headers))

    def close(self):
        self.invocations.put(None)
        super().close()
