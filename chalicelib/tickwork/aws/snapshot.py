"""A copy of some Lambda functions as they are now, with which a deploy that fails can put them back."""

import base64
import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import WaiterError

from tickwork.aws.account import Account, download, patience, unless_absent
from tickwork.errors import AwsError

# The settings that Chalice writes, and that Lambda takes back in the form in which it gives them.
_PLAIN_SETTINGS = ("Handler", "MemorySize", "Role", "Runtime", "Timeout", "TracingConfig")
_DOWNLOAD_SECONDS = 120


@dataclass(frozen=True)
class _SavedFunction:
    configuration: dict[str, Any]
    code: bytes
    reserved_concurrency: int | None


class Snapshot:
    """Functions' code and settings, their roles' inline policies, and the layer that Chalice manages."""

    def __init__(self, account: Account, functions: Iterable[str], roles: Iterable[str], layer: str | None) -> None:
        """Copies those of the named `functions` and `roles` that exist, and the layer version with the ARN `layer`.

        Raises AwsError if some code can't be downloaded.
        """
        self._lambda, self._iam = account.client("lambda", read_timeout=_DOWNLOAD_SECONDS), account.client("iam")
        self._downloads: dict[str, bytes] = {}
        self._functions = {name: saved for name in functions if (saved := self._read_function(name))}
        self._policies = {role: policy for role in roles if (policy := self._read_policy(role))}
        # Chalice deletes this version when it publishes the next, and a deleted one can't be attached again.
        self._layer = layer and unless_absent(lambda: self._lambda.get_layer_version_by_arn(Arn=layer))
        if self._layer:
            self._download(self._layer["Content"]["Location"], self._layer["Content"]["CodeSha256"])

    @property
    def function_names(self) -> list[str]:
        """The functions that existed."""
        return list(self._functions)

    def restore(self) -> None:
        """Puts back whatever has changed, and waits until Lambda runs it."""
        for role, policy in self._policies.items():
            if self._read_policy(role) != policy:
                self._iam.put_role_policy(RoleName=role, PolicyName=role, PolicyDocument=json.dumps(policy))
        layers = self._restore_layer()
        for name, saved in self._functions.items():
            self._restore_function(name, saved, layers)

    def _read_function(self, name: str) -> _SavedFunction | None:
        if not (found := unless_absent(lambda: self._lambda.get_function(FunctionName=name))):
            return None
        configuration = found["Configuration"]
        if "Error" in configuration.get("Environment", {}):
            raise AwsError(f"Couldn't read the variables of {name}: {configuration['Environment']['Error']}.")
        code = self._download(found["Code"]["Location"], configuration["CodeSha256"])
        return _SavedFunction(configuration, code, found.get("Concurrency", {}).get("ReservedConcurrentExecutions"))

    def _read_policy(self, role: str) -> object:
        """Chalice gives a role one inline policy, of the role's own name."""
        return unless_absent(lambda: self._iam.get_role_policy(RoleName=role, PolicyName=role)["PolicyDocument"])

    def _download(self, url: str, digest: str) -> bytes:
        """An app's functions share one zip, which is fetched once."""
        if digest not in self._downloads:
            code = download(url, "the deployed code, which a rollback would need", _DOWNLOAD_SECONDS)
            if base64.b64encode(hashlib.sha256(code).digest()).decode() != digest:
                raise AwsError("The deployed code changed while it was downloaded. Is another deploy under way?")
            self._downloads[digest] = code
        return self._downloads[digest]

    def _restore_layer(self) -> dict[str, str]:
        """The ARN under which the layer's contents are published again, by its old one, if Chalice has deleted it."""
        layer = self._layer
        if not layer or unless_absent(lambda: self._lambda.get_layer_version_by_arn(Arn=layer["LayerVersionArn"])):
            return {}
        published = self._lambda.publish_layer_version(
            LayerName=layer["LayerVersionArn"].split(":")[-2],
            Content={"ZipFile": self._downloads[layer["Content"]["CodeSha256"]]},
            **{key: layer[key] for key in ("CompatibleRuntimes", "CompatibleArchitectures") if layer.get(key)},
        )
        return {layer["LayerVersionArn"]: published["LayerVersionArn"]}

    def _restore_function(self, name: str, saved: _SavedFunction, layers: dict[str, str]) -> None:
        was = saved.configuration
        # Lambda refuses a change while another is under way.
        self._settle(name)
        if self._lambda.get_function_configuration(FunctionName=name)["RevisionId"] == was["RevisionId"]:
            return
        self._lambda.update_function_code(FunctionName=name, ZipFile=saved.code, Architectures=was["Architectures"])
        self._settle(name)
        self._lambda.update_function_configuration(
            FunctionName=name,
            **{key: was[key] for key in _PLAIN_SETTINGS if key in was},
            Environment={"Variables": was.get("Environment", {}).get("Variables", {})},
            Layers=[layers.get(layer["Arn"], layer["Arn"]) for layer in was.get("Layers", [])],
            VpcConfig={key: was.get("VpcConfig", {}).get(key, []) for key in ("SubnetIds", "SecurityGroupIds")},
        )
        self._lambda.get_waiter("function_updated_v2").wait(FunctionName=name, WaiterConfig=patience())
        if saved.reserved_concurrency is None:
            self._lambda.delete_function_concurrency(FunctionName=name)
        else:
            reserved = saved.reserved_concurrency
            self._lambda.put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=reserved)

    def _settle(self, name: str) -> None:
        """Waits for an update to end, well or badly: the one that failed may be the reason for the rollback."""
        with suppress(WaiterError):
            self._lambda.get_waiter("function_updated_v2").wait(FunctionName=name, WaiterConfig=patience())
