"""The latency proxy that stands in front of every store, and counts its round trips."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

_CHUNK = 1 << 16


class Proxy:
    """Holds whatever a client sends for `delay` seconds. What the client sends meanwhile goes along with it."""

    def __init__(self, target, delay):
        self._target, self._delay = target, delay
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self.listener.getsockname()[1]
        self._trips = []

    @property
    def round_trips(self):
        """How often a client has sent something since it last heard from the store."""
        return len(self._trips)

    def accept(self):
        with suppress(OSError):
            while True:
                _in_a_thread(self._join, self.listener.accept()[0])

    def _join(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as store:
            for end in (client, store):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asking = []
            answers = _in_a_thread(_pass_answers, store, client, asking)
            try:
                self._pass_requests(client, store, asking)
            finally:
                store.shutdown(socket.SHUT_RDWR)
                answers.join()

    def _pass_requests(self, client, store, asking):
        while data := client.recv(_CHUNK):
            if not asking:
                asking.append(None)
                self._trips.append(None)
            time.sleep(self._delay)
            with suppress(BlockingIOError):
                data += client.recv(_CHUNK, socket.MSG_DONTWAIT)
            store.sendall(data)


def _pass_answers(store, client, asking):
    with suppress(OSError):
        while data := store.recv(_CHUNK):
            asking.clear()
            client.sendall(data)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def _in_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


@contextmanager
def proxy(target, delay):
    """Yields a `Proxy` for the port `target` on loopback. Its threads are this process's."""
    made = Proxy(target, delay)
    with made.listener:
        _in_a_thread(made.accept)
        try:
            yield made
        finally:
            made.listener.shutdown(socket.SHUT_RDWR)
