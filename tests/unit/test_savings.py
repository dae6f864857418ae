"""The quicker signer and the quicker `replace` give what the libraries' own do."""

import dataclasses
import json
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest, AWSResponse
from botocore.credentials import Credentials

from tickwork.aws.clients import Clients
from tickwork.aws.savings import FrugalSigner
from tickwork.aws.settings import Settings
from tickwork.model.runs import StoredRun
from tickwork.model.stored import replace


def signed(signer, credentials, region, url, day):
    request = AWSRequest("POST", url, {"X-Amz-Target": "A.B", "X-Amzn-Trace-Id": "Root=1"}, '{"é": 1}'.encode())
    with patch("botocore.auth.get_current_datetime", lambda: datetime(2027, 3, day, 23, 59, 59, tzinfo=UTC)):
        signer(credentials, "dynamodb", region).add_auth(request)
    return dict(request.headers)


@pytest.mark.parametrize("url", ["https://dynamodb.example/", "http://127.0.0.1:8000/a b"])
def test_signature_is_botocores_own_as_days_regions_and_credentials_change(url):
    for credentials in (Credentials("a", "one/secret"), Credentials("a", "rotated", "token")):
        for terms in ((credentials, region, url, day) for region in ("us-east-1", "cn-north-1") for day in (1, 2)):
            assert signed(FrugalSigner, *terms) == signed(SigV4Auth, *terms)


@pytest.mark.parametrize(("service", "operation"), [("dynamodb", "list_tables"), ("sqs", "list_queues")])
def test_hot_clients_sign_with_the_quicker_signer(service, operation):
    client, chosen = Clients(Settings.resolve()).client(service), []
    client.meta.events.register("before-sign", lambda signature_version, **_: chosen.append(signature_version))
    answer = AWSResponse("", 200, {}, None)
    answer._content = b"{}"
    client.meta.events.register_first("before-send", lambda **_: answer)

    getattr(client, operation)()

    assert chosen == ["v4-tickwork"]


@pytest.mark.parametrize(
    ("service", "operation", "request_"),
    [
        ("dynamodb", "put_item", {"TableName": "t", "Item": {"pk": {"S": "\u00e9\ud800"}, "due": {"N": "1"}}}),
        ("dynamodb", "batch_get_item", {"RequestItems": {"t": {"Keys": [{"pk": {"S": "a"}}], "ConsistentRead": True}}}),
        (
            "sqs",
            "send_message_batch",
            {"QueueUrl": "q", "Entries": [{"Id": "0", "MessageBody": "", "DelaySeconds": 3}]},
        ),
    ],
)
def test_request_goes_where_botocores_own_would_with_the_same_body(service, operation, request_):
    def sent_by(client):
        answer, sent = AWSResponse("", 200, {}, None), []
        answer._content = b"{}"
        client.meta.events.register_first("before-send", lambda request, **_: sent.append(request) or answer)
        getattr(client, operation)(**request_)
        return sent[0].url, sent[0].headers["X-Amz-Target"], json.loads(sent[0].body)

    ours = sent_by(Clients(Settings.resolve()).client(service))
    with patch("tickwork.aws.clients.register_savings"):
        assert ours == sent_by(Clients(Settings.resolve()).client(service))


def test_replace_gives_an_equal_record_and_refuses_a_field_that_there_is_not():
    run = StoredRun(id="a@1", task="a", scheduled=1)

    assert replace(run, version="v", task="b") == dataclasses.replace(run, version="v", task="b")
    assert run.task == "a"
    with pytest.raises(TypeError, match="no field 'taks'"):
        replace(run, taks="b")
