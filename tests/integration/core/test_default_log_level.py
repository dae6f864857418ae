"""An app that has chosen no level sees its own INFO lines, and no library's."""

import logging

import pytest

from tickwork.process import log_levels


@pytest.mark.parametrize("has_chosen", [False, True])
def test_only_the_apps_own_loggers_default_to_info(scheduler, start, logged, monkeypatch, has_chosen):
    monkeypatch.setattr(log_levels, "_app_has", lambda *_: has_chosen)

    @scheduler.task
    def talker():
        for name in (__name__, "billing", "urllib3.connectionpool"):
            logging.getLogger(name).info("said")
        return logging.getLogger("billing").parent.level

    start()
    assert scheduler.wait(talker.enqueue().id).result == logging.WARNING
    assert [line["logger"] for line in logged("task.output")] == ([] if has_chosen else [__name__, "billing"])
    assert not logging.getLogger("billing").isEnabledFor(logging.INFO)
