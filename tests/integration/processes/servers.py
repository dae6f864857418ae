"""Real servers on loopback for the app in observed.py: a collector of events and spans, and PostgreSQL."""

import gzip
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from glob import glob
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sentry_sdk.envelope import Envelope

from tests.integration.running_local import eventually


class _Collecting(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        time.sleep(0.03)  # So that a run which didn't wait for its delivery ends first.
        if self.path == "/v1/traces":
            resources = ExportTraceServiceRequest.FromString(body).resource_spans
            spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
            self.server.spans += [span.name for span in spans]
            self.server.whole_spans += spans
        else:
            envelope = Envelope.deserialize_from(io.BytesIO(body))
            self.server.items += [(item.type, json.loads(item.get_bytes())) for item in envelope]
            if event := envelope.get_event():
                self.server.events.append(event.get("message"))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def collector():
    """Yields a server with its `address`, the messages of Sentry's `events`, and the names of `spans`.

    All that it was sent is in `items`, as pairs of a type and a payload, and in `whole_spans`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Collecting) as server:
        server.address, server.events, server.spans = f"127.0.0.1:{server.server_port}", [], []
        server.items, server.whole_spans = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _postgres_programs():
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    assert found, "This test needs PostgreSQL: `apt-get install postgresql`, or `brew install postgresql`."
    return Path(found).resolve().parent


@contextmanager
def postgres():
    """Yields SQLAlchemy's URL for a new server, and a function that counts the connections that it has had."""
    programs = _postgres_programs()
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "nobody")
            owner["user"] = "nobody"
        initdb = [programs / "initdb", "--no-sync", "--auth=trust", "--username=shop", "--no-locale", "-EUTF8", "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **owner)
        probe.bind(("127.0.0.1", 0))
        port, log = probe.getsockname()[1], Path(folder, "log")
        probe.close()
        options = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-c", "log_connections=on"]
        with (
            log.open("w") as file,
            subprocess.Popen([programs / "postgres", "-D", "data", *options], stderr=file, **owner) as server,
        ):
            try:
                eventually(lambda: "ready to accept" in log.read_text() or server.poll() is not None)
                assert server.poll() is None, log.read_text()
                url = f"postgresql+psycopg://shop@127.0.0.1:{port}/postgres"
                yield url, lambda: log.read_text().count("connection authorized")
            finally:
                server.send_signal(signal.SIGQUIT)
