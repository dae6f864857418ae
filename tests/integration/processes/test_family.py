"""Finding a family of processes by each of its signs alone."""

import os
import subprocess

import pytest

from tests.integration.running_local import eventually, still_alive
from tickwork.process import family


@pytest.mark.parametrize("has_proc", [True, False], ids=["from /proc", "from ps"])
def test_session_and_descendants_are_killed_and_nothing_else(monkeypatch, has_proc):
    monkeypatch.setattr(family, "HAS_PROC", has_proc)
    script = "(sleep 600 & echo $!); setsid sleep 600 & echo $!; wait"
    with (
        subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True) as leader,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        members = {leader.pid, int(leader.stdout.readline()), int(leader.stdout.readline())}
        found = family.Family(leader.pid, family.new_mark())
        eventually(lambda: found.members() == members)
        found.kill()
        assert still_alive([*members, bystander.pid]) == {bystander.pid}


def test_variable_alone_marks_a_member_where_limits_cannot_be_set():
    mark = family.new_mark()
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as leader,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**os.environ, family.MARKER: str(mark)}) as marked,
    ):
        found = family.Family(leader.pid, mark)
        eventually(lambda: found.members() == {leader.pid, marked.pid})
