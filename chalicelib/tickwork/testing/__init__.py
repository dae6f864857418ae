"""For testing your jobs: the real dispatcher and worker, on moto, with a virtual clock."""

try:
    from tickwork.testing.sandbox import Sandbox
except ModuleNotFoundError as error:
    if error.name not in ("greenlet", "moto", "time_machine"):
        raise
    raise ImportError(
        "The Sandbox needs Tickwork's `local` extra. Install Tickwork again from the same folder, wheel or git URL "
        "with [local] after it, as in: pip install '.[local]'"
    ) from None

__all__ = ["Sandbox"]
