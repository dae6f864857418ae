"""moto inside this process, made fit to stand in for DynamoDB and SQS."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from botocore.httpsession import URLLib3Session
from moto import mock_aws
from moto.core.models import botocore_stubber

from tickwork.aws.clients import Clients
from tickwork.emulation.direct import direct_requests
from tickwork.emulation.sealing import loopback_only, sealed_environment
from tickwork.emulation.speedups import atomic_moto, shortcuts
from tickwork.errors import AwsError

_TABLE_PROPERTIES = ("BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")


@contextmanager
def sealed_moto(region: str) -> Iterator[None]:
    """Sends every boto3 client to moto while the block lasts, even one that was made earlier with real keys.

    `region` is the default region inside. A request that moto doesn't know raises `AwsError`, unless it is for this
    machine.
    """
    with (
        patch.dict(os.environ, sealed_environment(region), clear=True),
        patch.object(URLLib3Session, "send", loopback_only(otherwise=_ask_moto)),
        mock_aws(),
        atomic_moto(),
        shortcuts(),
        direct_requests(),
    ):
        yield


def _ask_moto(request: Any) -> Any:
    if (response := botocore_stubber("before-send", request)) is None:
        raise AwsError(f"The Sandbox doesn't let boto3 reach {request.url}.")
    return response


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
