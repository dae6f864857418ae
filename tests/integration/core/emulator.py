"""moto behind a loopback port, for tests whose subject is real threads and processes."""

import logging
import multiprocessing
import os
from contextlib import contextmanager
from unittest.mock import patch

from tickwork import Scheduler
from tickwork.scaffold import load_template
from tickwork.testing.emulation import apply_template, atomic_moto

spawning = multiprocessing.get_context("spawn")


def _serve(connection):
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    apps = {"DynamoDB": create_backend_app("dynamodb"), "AmazonSQS": create_backend_app("sqs")}

    def app(environ, respond):
        return apps[environ["HTTP_X_AMZ_TARGET"].partition(".")[0].partition("_")[0]](environ, respond)

    with atomic_moto():
        server = make_server("127.0.0.1", 0, app, threaded=True)
        connection.send(server.port)
        server.serve_forever()


@contextmanager
def emulator():
    """Points this process, and those it starts, at a fresh table and queue."""
    ours, theirs = spawning.Pipe()
    server = spawning.Process(target=_serve, args=(theirs,), daemon=True)
    server.start()
    try:
        assert ours.poll(60), "moto didn't start"
        with patch.dict(os.environ, AWS_ENDPOINT_URL=f"http://127.0.0.1:{ours.recv()}"):
            apply_template(Scheduler().engine.clients, load_template(None, []))
            yield
    finally:
        server.kill()
        server.join()
