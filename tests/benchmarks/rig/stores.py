"""The stores of Tickwork and of its peers, each with a way in that adds latency."""

import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import psycopg

from tests.benchmarks.rig.proxy import proxy
from tests.postgres.server import postgres

# What is added to every round trip, to stand for a network.
ADDED = 0.002


def _behind(servers, url, delay):
    """A proxy for the server at `url`, and the same URL through it."""
    port = urlsplit(url).port
    made = servers.enter_context(proxy(port, delay))
    return made, url.replace(f":{port}", f":{made.port}")


@contextmanager
def aws_behind_proxies(delay):
    """Processes that start inside it reach the stack through proxies. Yields a function that counts round trips."""
    with ExitStack() as servers:
        names = [name for name in os.environ if name.startswith("AWS_ENDPOINT_URL")]
        ways = {name: _behind(servers, os.environ[name], delay) for name in names}
        with patch.dict(os.environ, {name: url for name, (_, url) in ways.items()}):
            yield lambda: sum(made.round_trips for made, _ in ways.values())


@contextmanager
def aws_at(delay):
    """As `aws_behind_proxies`, but with no proxy at all when there is nothing to add."""
    with ExitStack() as servers:
        if delay:
            servers.enter_context(aws_behind_proxies(delay))
        yield


class Postgres:
    def __init__(self, url):
        self._url, self._made = url, 0

    @staticmethod
    def ask(url, statement):
        """The first value of the answer, if there is one."""
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    @contextmanager
    def database(self, delay):
        """Yields a new database's URL, and the one that adds `delay`."""
        self._made += 1
        self.ask(self._url, f"CREATE DATABASE bench{self._made}")
        url = f"{self._url.rpartition('/')[0]}/bench{self._made}"
        with ExitStack() as servers:
            yield url, _behind(servers, url, delay)[1] if delay else url


@contextmanager
def unsynced_postgres():
    """It never waits for the disk, since the emulators that Tickwork has keep nothing on one."""
    with postgres() as (url, _):
        url = url.replace("+psycopg", "")
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            Postgres.ask(url, f"ALTER SYSTEM SET {setting} = off")
        Postgres.ask(url, "SELECT pg_reload_conf()")
        yield Postgres(url)
