"""moto, made fit to stand in for DynamoDB and SQS."""

import functools
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import botocore.session
from botocore.httpsession import URLLib3Session
from botocore.loaders import create_loader
from moto import mock_aws
from moto.core.models import botocore_stubber
from moto.dynamodb.responses import DynamoHandler
from moto.sqs.responses import SQSResponse

from tickwork.aws.clients import Clients
from tickwork.errors import AwsError

_TABLE_PROPERTIES = ("BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")
# Each session would read botocore's service models anew, which takes longer than most tests.
_shared_loader = functools.cache(create_loader)


@contextmanager
def atomic_moto() -> Iterator[None]:
    """moto checks a condition and writes in two steps, so under threads two writers can win. This serialises it."""

    def one_at_a_time(handler: Any) -> Any:
        lock, call_action = threading.RLock(), handler.call_action

        @functools.wraps(call_action)
        def locked(self: Any) -> Any:
            with lock:
                return call_action(self)

        return patch.object(handler, "call_action", locked)

    with one_at_a_time(DynamoHandler), one_at_a_time(SQSResponse):
        yield


@contextmanager
def sealed_moto(region: str) -> Iterator[None]:
    """In-process moto, from which no boto3 client can reach AWS, even one that was made earlier with real keys."""
    send = URLLib3Session.send

    def to_moto(session: URLLib3Session, request: Any) -> Any:
        if urlsplit(request.url).hostname in ("127.0.0.1", "::1", "localhost"):
            return send(session, request)
        if (response := botocore_stubber("before-send", request)) is None:
            raise AwsError(f"The Sandbox doesn't let boto3 reach {request.url}.")
        return response

    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment.update(
        AWS_DEFAULT_REGION=region,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment, clear=True))
        stack.enter_context(patch.object(URLLib3Session, "send", to_moto))
        stack.enter_context(patch.object(botocore.session, "create_loader", _shared_loader))
        stack.enter_context(mock_aws())
        stack.enter_context(atomic_moto())
        yield


def apply_template(clients: Clients, template: Mapping[str, Any]) -> None:
    """Creates the template's table and queues, where they don't exist. moto's CloudFormation takes seconds to load."""
    stack, dynamodb, sqs = clients.settings.stack, clients.client("dynamodb"), clients.client("sqs")
    if stack not in dynamodb.list_tables()["TableNames"]:
        table = template["Resources"]["Table"]["Properties"]
        dynamodb.create_table(TableName=stack, **{name: table[name] for name in _TABLE_PROPERTIES})
    for resource in template["Resources"].values():
        if resource["Type"] == "AWS::SQS::Queue":
            queue = resource["Properties"]
            sqs.create_queue(
                QueueName=queue["QueueName"]["Fn::Sub"].replace("${AWS::StackName}", stack),
                Attributes={"VisibilityTimeout": str(queue.get("VisibilityTimeout", 30))},
            )
