"""What a release stored must open, whole, in every later one."""

import json
import re

import boto3
import pytest

from tests.integration.core.stored_format import ENDS, FIXTURES, application, written
from tickwork.aws.codec import encode
from tickwork.aws.items import from_item
from tickwork.model.stored import Stored
from tickwork.model.wakeups import FORMAT, Wakeup


@pytest.fixture(params=sorted(FIXTURES.glob("*.json")), ids=lambda path: path.stem)
def stored(request):
    return json.loads(request.param.read_text())


def essence(stored):
    """Without the tokens and the wording, which may change within a format."""
    text = re.sub(r"(?<![0-9a-f])(b?[0-9a-f]{4})?0{7}[0-9a-f]{3}\b", "token", json.dumps(stored, sort_keys=True))
    return re.sub(r'(\\"(?:reason|error|traceback|fingerprint)\\":\\"|"fault": {"S": ")[^"]*', r"\1", text).split(
        "}, {"
    )


def test_what_is_written_today_is_the_fixture_of_todays_format():
    assert essence(written()) == essence(json.loads((FIXTURES / f"{FORMAT}.json").read_text()))


def test_every_kind_of_item_and_message_opens_with_nothing_left_out(stored):
    records = [from_item(item) for item in stored["items"]]
    assert {type(record) for record in records} == set(Stored.__subclasses__())
    assert [json.loads(encode(record)) for record in records] == [json.loads(i["body"]["S"]) for i in stored["items"]]
    assert {Wakeup.from_json(message).kind for message in stored["messages"]} == {"job", "run"}


def test_stored_work_is_carried_on(stored, sandbox):
    box = sandbox(scheduler := application(), now=ENDS)
    for item in stored["items"]:
        boto3.client("dynamodb").put_item(TableName="fixture", Item=item)
    unfinished = [run.id for run in scheduler.runs() if not run.finished]
    assert len(unfinished) >= 6
    assert scheduler.get_job("interval").pause_reason == "unpaid"
    assert scheduler.enqueue("echo", key="welcome").result == {"big": 10**40, "empty": ""}
    scheduler.pause("minutely")
    scheduler.unhalt()
    for message in stored["messages"]:
        scheduler.work({"Records": [{"body": message}]})
    box.advance("10m")
    assert [run for run in unfinished if not scheduler.get_run(run).finished] == []
    assert next(scheduler.runs("long")).state == "succeeded"
