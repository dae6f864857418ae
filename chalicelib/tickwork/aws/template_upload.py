"""Handing CloudFormation a template that is too large to go in the request."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from botocore.exceptions import ClientError

from tickwork.aws.account import Account
from tickwork.aws.clients import translated

MOST_INLINE_BYTES = 51_200
_KEY = "template.json"


@contextmanager
def template_source(account: Account, template: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """The argument that gives `template` to CloudFormation in the block. Raises AwsError.

    A large one goes through a private bucket of its own. CloudFormation keeps a copy, so the bucket is deleted again.
    """
    body = json.dumps(template, separators=(",", ":"))
    if len(body) <= MOST_INLINE_BYTES:
        yield {"TemplateBody": body}
        return
    s3, bucket = account.client("s3"), f"tickwork-template-{uuid.uuid4().hex}"

    def tidy_up() -> None:
        with suppress(ClientError):  # That mustn't hide how the stack fared, and what is left holds no secret.
            s3.delete_object(Bucket=bucket, Key=_KEY)
            s3.delete_bucket(Bucket=bucket)

    # S3 refuses to be told its oldest region by name.
    where = (
        {} if account.region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": account.region}}
    )
    with ExitStack() as exits:
        with translated(f"upload the template to S3, as one of over {MOST_INLINE_BYTES:,} bytes must be"):
            s3.create_bucket(Bucket=bucket, **where)
            exits.callback(tidy_up)
            s3.put_object(Bucket=bucket, Key=_KEY, Body=body.encode())
        yield {"TemplateURL": f"{s3.meta.endpoint_url}/{bucket}/{_KEY}"}
