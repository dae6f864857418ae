"""What Chalice has deployed: finding it, and invoking the dispatcher."""

import json
import uuid
from datetime import UTC, datetime

from tickwork.aws.account import Account, unless_absent

_LONGEST_INVOCATION = 910


class Functions:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._lambda = account.client("lambda", read_timeout=_LONGEST_INVOCATION)
        self._iam = account.client("iam")
        self._events = account.client("events")

    def function_arn(self, name: str) -> str | None:
        return unless_absent(lambda: self._lambda.get_function(FunctionName=name)["Configuration"]["FunctionArn"])

    def role_arn(self, name: str) -> str | None:
        return unless_absent(lambda: self._iam.get_role(RoleName=name)["Role"]["Arn"])

    def has_rule(self, name: str) -> bool:
        return unless_absent(lambda: self._events.describe_rule(Name=name)) is not None

    def queue_arn(self, queue: str) -> str:
        return f"arn:{self._account.partition}:sqs:{self._account.region}:{self._account.id}:{queue}"

    def mapping(self, function: str, queue: str) -> str | None:
        """The id of the event source mapping that feeds a function from a queue."""
        found = self._lambda.list_event_source_mappings(FunctionName=function, EventSourceArn=self.queue_arn(queue))
        return next((item["UUID"] for item in found["EventSourceMappings"] if item.get("State") != "Deleting"), None)

    def tick(self, dispatcher: str) -> str | None:
        """Invoke the dispatcher as its rule does, and wait. Returns what it raised, if anything."""
        event = {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": "Scheduled Event",
            "source": "tickwork.deploy",
            "account": self._account.id,
            "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "region": self._account.region,
            "resources": [],
            "detail": {},
        }
        response = self._lambda.invoke(FunctionName=dispatcher, Payload=json.dumps(event))
        if not response.get("FunctionError"):
            return None
        raised = json.load(response["Payload"])
        return f"{raised.get('errorType', 'Error')}: {raised.get('errorMessage', '')}"
