"""Where this process's threads are."""

import gc
import sys
import threading
from types import FrameType

_looking = threading.RLock()


def innermost_frames() -> dict[int, FrameType]:
    """By each thread's id. Python 3.11 can deadlock if it collects garbage while it lists them."""
    with _looking:
        collects = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames()
        finally:
            if collects:
                gc.enable()


def collector_is_enabled() -> bool:
    """As the app has it, whatever another thread is doing in `innermost_frames`."""
    with _looking:
        return gc.isenabled()
