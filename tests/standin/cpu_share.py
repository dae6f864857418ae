"""A share of one core for some processes, through the kernel's control groups. It takes root."""

import uuid
from contextlib import suppress
from pathlib import Path

# Lambda gives a function one core at this memory, and a part of one in proportion below it.
FULL_CORE_MB = 1769
_ROOT = Path("/sys/fs/cgroup")
_PERIOD_MICROSECONDS = 20_000


class CpuShare:
    """The share that `megabytes` get. Raises OSError if no control group can be made."""

    def __init__(self, megabytes):
        quota, is_unified = _PERIOD_MICROSECONDS * megabytes // FULL_CORE_MB, (_ROOT / "cgroup.controllers").exists()
        self._group = (_ROOT if is_unified else _ROOT / "cpu") / f"tickwork-{uuid.uuid4().hex}"
        self._group.mkdir()
        if is_unified:
            (self._group / "cpu.max").write_text(f"{quota} {_PERIOD_MICROSECONDS}")
        else:
            (self._group / "cpu.cfs_period_us").write_text(str(_PERIOD_MICROSECONDS))
            (self._group / "cpu.cfs_quota_us").write_text(str(quota))

    def add(self, pid):
        """The process and all that it starts from now on."""
        (self._group / "cgroup.procs").write_text(str(pid))

    def close(self):
        with suppress(OSError):
            self._group.rmdir()
