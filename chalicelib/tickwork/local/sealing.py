"""Keeping a process, and whatever it starts, away from AWS."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from tickwork.aws.settings import LOCAL_REGION
from tickwork.errors import AwsError
from tickwork.project import Project

LOOPBACK = ("127.0.0.1", "localhost", "::1")
# A project's own AWS_BUCKET is welcome. These would choose where a request goes, or as whom.
_STEERING = re.compile(
    r"AWS_.*(ENDPOINT|PROFILE|TOKEN|ROLE_|ACCESS_KEY|CREDENTIAL|CONFIG|METADATA|DEFAULTS).*|AWS_(DEFAULT_)?REGION"
    r"|(?i:no_proxy)"
)


def seal_environment(endpoint: str) -> None:
    """Points every AWS SDK and command line at the emulator. Proxies stay, for tasks' other requests."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "MOTO_"))]:
        del os.environ[name]
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = direct if direct == "*" else ",".join(filter(None, (direct, *LOOPBACK)))
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="local",
        AWS_SECRET_ACCESS_KEY="local",
        AWS_REGION=LOCAL_REGION,
        AWS_DEFAULT_REGION=LOCAL_REGION,
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_DISABLE_HOST_PREFIX_INJECTION="true",
        NO_PROXY=direct,
        no_proxy=direct,
    )


def seal_boto3() -> None:
    """For code that names an endpoint of its own, or sets the environment again."""
    from botocore.httpsession import URLLib3Session

    send = URLLib3Session.send

    def only_to_loopback(session: URLLib3Session, request: Any) -> Any:
        if (host := urlsplit(request.url).hostname) not in LOOPBACK:
            raise AwsError(f"The local stage doesn't let boto3 reach {host}. Leave out endpoint_url to use moto.")
        return send(session, request)

    URLLib3Session.send = only_to_loopback  # type: ignore[method-assign,assignment]


def harmless(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _STEERING.fullmatch(name)}


class SealedProject(Project):
    """A project whose config.json can't undo `seal_environment`."""

    def environment(self, stage: str) -> dict[str, str]:
        return harmless(super().environment(stage))
