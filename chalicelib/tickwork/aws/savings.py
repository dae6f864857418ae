"""Work that botocore needn't do for the requests of a run or a tick, taken away through its own hooks.

Every request is still addressed, signed, sent, retried and announced by botocore.
"""

import hashlib
import hmac
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from botocore.auth import AUTH_TYPE_MAPS, SigV4Auth
from botocore.handlers import add_retry_headers

# Requests and answers in which botocore would find nothing to convert: Tickwork stores no binary values.
_PLAIN_JSON = {
    "dynamodb": ("Query", "BatchGetItem", "GetItem", "PutItem"),
    "sqs": ("SendMessageBatch", "ReceiveMessage", "DeleteMessageBatch"),
}
_SIGNATURE_VERSION = "v4-tickwork"


def _write_plainly(params: dict[str, Any], context: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Leaves botocore only the tables' names to walk over, since it finds the endpoint by them."""
    context["plain_body"] = json.dumps(params).encode()
    if "RequestItems" in params:
        return {"RequestItems": {table: {} for table in params["RequestItems"]}}
    return {"TableName": params["TableName"]} if "TableName" in params else {}


def _fill_body(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    params["body"] = context["plain_body"]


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

    def canonical_headers(self, headers_to_sign: Any) -> str:
        """In one pass, where botocore makes one for each header. A JSON request has no header twice."""
        return "\n".join(f"{name}:{' '.join(value.split())}" for name, value in sorted(headers_to_sign.raw_items()))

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
    """Adds the hooks to one of Tickwork's own clients, which don't validate their parameters."""
    events, model = client.meta.events, client.meta.service_model
    if (service := model.service_name) not in _PLAIN_JSON:
        return
    events.register(f"choose-signer.{service}", _choose_signer)
    # These headers only tell AWS which try of a request this is.
    events.unregister("request-created", add_retry_headers)
    for operation in _PLAIN_JSON[service] if model.resolved_protocol == "json" else ():
        events.register(f"provide-client-params.{service}.{operation}", _write_plainly)
        events.register(f"before-call.{service}.{operation}", _fill_body)
        events.register(f"before-parse.{service}.{operation}", _parse_plainly)
