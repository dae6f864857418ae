"""What every measured program shares. It imports only the standard library, because the peers use it too."""

import json
import resource
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def round_trips(delay):
    """Adds `delay` seconds to each round trip of each socket: connecting, and the first send since a receive.

    The sleep is in the caller's thread, as a wait for the network is, so there is no proxy to become the limit.
    It yields a list with an element for each round trip.
    """
    trips, sending = [], set()

    def trip():
        trips.append(None)
        if delay:
            time.sleep(delay)

    def before_send(sock):
        if id(sock) not in sending:
            sending.add(id(sock))
            trip()

    def before_receive(sock):
        sending.discard(id(sock))

    def before_connect(sock):
        before_receive(sock)
        trip()

    def preceded(name, hook):
        method = getattr(socket.socket, name)
        return lambda sock, *arguments: (hook(sock), method(sock, *arguments))[1]

    hooks = {"connect": before_connect, "send": before_send, "sendall": before_send}
    hooks |= {"recv": before_receive, "recv_into": before_receive}
    # Not with unittest.mock, whose imports would add to the memory that is measured. The real methods are inherited.
    for name, hook in hooks.items():
        setattr(socket.socket, name, preceded(name, hook))
    try:
        yield trips
    finally:
        for name in hooks:
            delattr(socket.socket, name)


def measured(action, delay=0):
    with round_trips(delay) as trips:
        began, cpu = time.perf_counter(), time.process_time()
        action()
        return {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu, "round_trips": len(trips)}


def peak_megabytes():
    # On Linux, ru_maxrss starts from the size of the process that started this one.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(function):
    """Calls it with the JSON arguments of the command line, and prints its result."""
    print(json.dumps(function(**json.loads(sys.argv[1]))))
