"""Proving Tickwork's promises on a running stage, with probes that go through its real queues and workers."""

from tickwork.verify.suite import CHECKS, Verification
from tickwork.verify.verdicts import Verdict

__all__ = ["CHECKS", "Verdict", "Verification"]
