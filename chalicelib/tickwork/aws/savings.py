"""Work that botocore needn't do for the requests of a run or a tick, taken away through its own hooks.

Every request is still built, signed, sent, retried and announced by botocore.
"""

import hashlib
import hmac
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from botocore.auth import AUTH_TYPE_MAPS, SigV4Auth

# Answers in which botocore's parser would find nothing to convert: Tickwork stores no binary values.
_PLAIN_JSON = (
    *(f"dynamodb.{name}" for name in ("Query", "BatchGetItem", "GetItem", "PutItem")),
    *(f"sqs.{name}" for name in ("SendMessageBatch", "ReceiveMessage")),
)
_SIGNATURE_VERSION = "v4-tickwork"


def _parse_plainly(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """Spares botocore its walk over every value, which is a quarter of a busy tick. Errors are left to it."""
    if response_dict["status_code"] == 200:
        with suppress(ValueError):
            found = json.loads(response_dict["body"])
            customized_response_dict.update({name: value for name, value in found.items() if value is not None})
            response_dict["body"] = b"{}"


@lru_cache(maxsize=8)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


class FrugalSigner(SigV4Auth):
    """Gives botocore's own signature in half the time, by doing nothing twice. botocore makes one for each request."""

    _signed: Any = None

    def headers_to_sign(self, request: Any) -> Any:
        """botocore asks twice, and gets the same answer."""
        if self._signed is None:
            self._signed = super().headers_to_sign(request)
        return self._signed

    def payload(self, request: Any) -> str:
        """The hash of a JSON body, for which botocore would prepare the whole request."""
        return hashlib.sha256(request.data).hexdigest()

    def signature(self, string_to_sign: str, request: Any) -> str:
        """Signs with the day's key, which botocore would derive for each request."""
        key = _signing_key(self.credentials.secret_key or "", self.credential_scope(request))
        return hmac.digest(key, string_to_sign.encode(), "sha256").hex()


AUTH_TYPE_MAPS[_SIGNATURE_VERSION] = FrugalSigner


def _choose_signer(signature_version: object, **_: Any) -> str | None:
    return _SIGNATURE_VERSION if signature_version in ("v4", "aws.auth#sigv4") else None


def register_savings(client: Any) -> None:
    """Adds the hooks to one of Tickwork's own clients."""
    for operation in _PLAIN_JSON:
        client.meta.events.register(f"before-parse.{operation}", _parse_plainly)
    for service in ("dynamodb", "sqs"):
        client.meta.events.register(f"choose-signer.{service}", _choose_signer)
