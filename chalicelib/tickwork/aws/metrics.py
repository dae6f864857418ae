"""Tickwork's CloudWatch metrics, which ride in log lines in the embedded format."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from aws_lambda_powertools.metrics.provider.cloudwatch_emf.cloudwatch import AmazonCloudWatchEMFProvider

NAMESPACE = "Tickwork"
# Each metric costs $0.30 a month for each stack, so there are few, and none for a single job.
METRICS = {
    "Ticks": "Count",
    "OverdueItems": "Count",
    "RunsSucceeded": "Count",
    "RunsFailed": "Count",
    "RunsMissed": "Count",
    "RunsSkipped": "Count",
    "JobsStale": "Count",
    "StartLag": "Milliseconds",
    "Duration": "Milliseconds",
}
# CloudWatch charges for a metric only in the hours when it is sent, so an idle stage pays nothing for these.
_LEFT_OUT_WHEN_ZERO = {"OverdueItems"}


def embedded(stack: str, metrics: Mapping[str, float]) -> Mapping[str, Any]:
    """The keys that make a log line carry these metrics."""
    values = {name: [float(value)] for name, value in metrics.items() if value or name not in _LEFT_OUT_WHEN_ZERO}
    return {"_aws": {**_directive(stack, *values), "Timestamp": int(time.time() * 1000)}, "stack": stack, **values}


@lru_cache(maxsize=64)
def _directive(stack: str, *names: str) -> Mapping[str, Any]:
    """What tells CloudWatch which keys are metrics. It is the same for every run, so Powertools is asked once."""
    provider = AmazonCloudWatchEMFProvider(namespace=NAMESPACE)
    # Not the program's POWERTOOLS_SERVICE_NAME, which would become a dimension that no alarm has.
    provider.service = ""
    provider.add_dimension("stack", stack)
    for name in names:
        provider.add_metric(name, METRICS[name], 0)
    return provider.serialize_metric_set()["_aws"]
