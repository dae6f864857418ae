"""The first program inside an execution environment: it gives up what Lambda's functions lack, and starts the runtime.

It says when the environment is ready, and waits for a line, so that a cold start can be timed from there.
"""

import json
import os
import resource
import sys

READY = "the environment is ready"
DESCRIPTORS = PROCESSES = 1024


def main(user, refused, handler):
    sys.path.append(os.path.dirname(__file__))
    from seccomp import refuse

    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NPROC, (PROCESSES, PROCESSES))
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    refuse("prctl", *refused)
    print(READY, flush=True)
    input()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.execv(sys.executable, [sys.executable, "-m", "awslambdaric", handler])


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
