"""Reading a stage's CloudWatch alarms, and who hears of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tickwork.aws.account import Account, unless_absent
from tickwork.chunking import chunks

_NAMES_IN_A_CALL = 100


@dataclass(frozen=True)
class Alarm:
    """One alarm. `targets` are the ARNs that it notifies, which are none if its actions are switched off."""

    name: str
    is_firing: bool
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Subscriber:
    """An address or other endpoint. Until it is confirmed, it gets nothing."""

    endpoint: str
    is_confirmed: bool


def alarms_of(account: Account, names: Sequence[str]) -> list[Alarm]:
    """The alarms that have these names."""
    paginator = account.client("cloudwatch").get_paginator("describe_alarms")
    return [
        Alarm(each["AlarmName"], each["StateValue"] == "ALARM", tuple(each["AlarmActions"] * each["ActionsEnabled"]))
        for some in chunks(names, _NAMES_IN_A_CALL)
        for page in paginator.paginate(AlarmNames=some)
        for each in page["MetricAlarms"]
    ]


def subscribers_of(account: Account, topic: str) -> list[Subscriber]:
    """Who is subscribed to the SNS topic with this ARN: nobody, if it is gone."""
    pages = account.client("sns").get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
    found = unless_absent(lambda: [each for page in pages for each in page["Subscriptions"]]) or []
    # SNS puts a word, such as PendingConfirmation, where a subscription that isn't in force would have its ARN.
    return [Subscriber(each["Endpoint"], each["SubscriptionArn"].startswith("arn:")) for each in found]
