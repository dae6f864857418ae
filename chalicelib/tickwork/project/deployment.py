"""One stage in one AWS account: what a deploy would change, and the steps of deploying and destroying."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tickwork.aws.account import Account
from tickwork.aws.functions import Functions
from tickwork.aws.settings import LOCAL_STAGE, Settings
from tickwork.aws.stack import Stack, Template
from tickwork.errors import AwsError
from tickwork.model.records import Change
from tickwork.project.chalice_cli import DeployedRecord, run_chalice
from tickwork.project.config import Project, ProjectError
from tickwork.scaffold import load_template
from tickwork.scaffold.vendoring import VENDOR_PATH, precompile

# A role's new permissions take some seconds to apply, and so the first tick is tried after each of these waits.
TICK_WAITS = (0, 2, 4, 8, 16)


@dataclass(frozen=True)
class StackChange:
    action: Literal["add", "change", "remove"]
    name: str
    detail: str


class Deployment:
    def __init__(self, project: Project, stage: str, say: Callable[[str], None]) -> None:
        if stage == LOCAL_STAGE:
            raise ProjectError(f"The stage local is `tickwork local`. Pass --stage {' or '.join(project.stages)}.")
        self._project, self._stage, self._say = project, stage, say
        self._scheduler = project.scheduler(stage)
        self._handlers = project.handlers(stage)
        self._record = DeployedRecord(project.root, stage)
        self.account = Account.of_caller(Settings.resolve(project.stack(stage)))
        self._record.check_account(self.account)
        self._functions = Functions(self.account)
        self.stack = Stack(self.account, project.stack(stage), say)

    def job_changes(self) -> list[Change]:
        if self.stack.has_table():
            return self._scheduler.diff()
        declared = self._scheduler.registry.definitions(self._stage)
        return [Change("add", name, job.timing.schedule) for name, job in declared.items()]

    def stack_changes(self) -> list[StackChange]:
        deployed, wanted = self.stack.template(), self._template()
        if deployed is None:
            kept = ", around the table that is there" if self.stack.has_table() else ""
            return [StackChange("add", self.stack.name, f"a new stack{kept}")]
        old, new = deployed["Resources"], wanted["Resources"]
        changes = [
            StackChange("add" if name not in old else "change" if name in new else "remove", name, resource["Type"])
            for name, resource in (old | new).items()
            if old.get(name) != new.get(name)
        ]
        was, email = self.stack.parameters().get("AlarmEmail", ""), self._parameters(wanted).get("AlarmEmail", "")
        if was != email:
            changes.append(StackChange("change", "AlarmEmail", f"{was or 'none'} -> {email or 'none'}"))
        return changes

    def apply_stack(self, *, keep_old_queues: bool) -> bool:
        """Returns whether a queue was kept only because the functions that are still deployed may use it."""
        queues = self._project.queues(self._stage)
        old = _named_queues(self.stack.template()) - queues if keep_old_queues else set()
        template = load_template(self._project.root, queues | old)
        self.stack.apply(template, self._parameters(template))
        return bool(old)

    def precompile(self) -> None:
        for folder in (Path("chalicelib"), VENDOR_PATH):
            precompile(self._project.root, folder)

    def deploy_functions(self) -> None:
        self._record.refresh(self._functions, self._handlers)
        self._chalice("deploy")

    def tick(self) -> None:
        """Have the deployed dispatcher tick, and make sure that it stored this code's jobs."""
        dispatcher = next(handler for handler in self._handlers if handler.role == "dispatcher")
        for wait in TICK_WAITS:
            time.sleep(wait)
            failure = self._functions.tick(dispatcher.function_name)
            if failure is None and self._scheduler.status().up_to_date:
                return
            if failure is not None and "not authorized" not in failure and "AccessDenied" not in failure:
                break
            self._say("Not yet; trying again")
        raise AwsError(
            f"The functions are deployed, but the first tick failed: {failure or 'it left the jobs as they were'} "
            f"(see `chalice logs --stage {self._stage} --name {dispatcher.name}`)."
        )

    def other_functions(self) -> list[str]:
        """The deployed functions of the app that aren't Tickwork's."""
        deployed = {
            record["name"] for record in self._record.resources() if record["resource_type"] == "lambda_function"
        }
        return sorted(deployed - {handler.name for handler in self._handlers})

    def delete_functions(self) -> None:
        self._record.refresh(self._functions, self._handlers)
        self._record.forget_log_groups()
        self._chalice("delete")

    def _chalice(self, verb: str) -> None:
        run_chalice(self._project.root, [verb, "--stage", self._stage], self.account.region, self._say)

    def _template(self) -> Template:
        return load_template(self._project.root, self._project.queues(self._stage))

    def _parameters(self, template: Template) -> dict[str, str]:
        values = {
            "AlarmEmail": self._project.options(self._stage).get("alarm_email", ""),
            "LogGroups": ",".join(handler.log_group for handler in self._handlers),
        }
        return {name: value for name, value in values.items() if name in template.get("Parameters", {})}


def _named_queues(template: Template | None) -> set[str]:
    """The queues that `load_template` added to a template."""
    names = set()
    for name, resource in (template or {}).get("Resources", {}).items():
        match resource:
            case {"Properties": {"QueueName": {"Fn::Sub": str(full)}}} if name.endswith("Queue") and "}_" in full:
                names.add(full.partition("}_")[2])
    return names
