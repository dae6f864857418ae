"""Stands in for Lambda's runtime: it imports an app once, and calls `scheduler.work` for each event on its input."""

import ctypes
import errno
import importlib
import json
import platform
import struct
import sys
import uuid
from types import SimpleNamespace

HANDLED = "the invocation has returned"


def refuse_prctl():
    """From now on the kernel answers EPERM, as it does in Lambda, for this process and all that it starts."""
    number = {"x86_64": 157, "aarch64": 167}[platform.machine()]
    # A seccomp filter: load the call's number; if it is prctl's, return the error; otherwise allow it.
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, no_new_privileges, set_seccomp, as_filter = ctypes.CDLL(None).prctl, 38, 22, 2
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, as_filter, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


def main(module, prctl, lease):
    if not prctl:
        refuse_prctl()
    if lease:
        from tickwork.model import instants

        instants.LEASE, instants.RENEW_EVERY = lease * instants.SECOND, instants.SECOND // 2
    scheduler = importlib.import_module(module).scheduler
    for line in sys.stdin:
        context = SimpleNamespace(
            aws_request_id=str(uuid.uuid4()), function_name="worker", invoked_function_arn="", memory_limit_in_mb=512
        )
        scheduler.work(SimpleNamespace(to_dict=lambda line=line: json.loads(line), context=context))
        print(HANDLED, flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
