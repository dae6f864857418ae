"""Keeping a process, and whatever it starts, away from AWS. Importing this loads neither moto nor botocore."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def sealed_environment(region: str) -> dict[str, str]:
    """Returns this process's variables, without any that lead an AWS SDK to an account or to the metadata service."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return kept | {
        "AWS_DEFAULT_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
    }


def loopback_only(otherwise: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """Returns a replacement for `URLLib3Session.send`, through which every boto3 client sends its requests.

    A request for this machine is sent as before. Any other is passed to `otherwise`, which answers it or raises.
    """
    from botocore.httpsession import URLLib3Session

    send = URLLib3Session.send

    def guarded(session: URLLib3Session, request: Any) -> Any:
        return send(session, request) if urlsplit(request.url).hostname in LOOPBACK else otherwise(request)

    return guarded
