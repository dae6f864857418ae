"""Tasks with steps, children and signals, and the promises that are made about them."""

from collections import Counter
from contextlib import suppress

from tests.integration.simulation.cloud import invocation
from tickwork import Retry, StepFailed, WaitTimeout, current_run
from tickwork.model.steps import LogEntry, Signal

OPTIONS = {"flow": {"retry": Retry(attempts=3, backoff=1)}, "branch": {"retry": Retry(attempts=2, backoff=1)}}


class Flows:
    def __init__(self, world):
        self.world = world
        self.require = world.promises.require
        # By journal and name: the steps whose result is stored, and the signals that were sent.
        self.stored, self.signals = {}, {}
        # When each run's cancellation landed.
        self.cancelled = {}

    def declare(self, scheduler):
        def branch(waits, index):
            run = self.entered("branch")
            run.step("work", self.work, "work")
            return run.wait_for("go") and index if waits else index

        def flow(waits):
            run = self.entered("flow")
            first = run.step("first", self.work, "first")
            with suppress(StepFailed):
                run.step("second", self.work, "second")
            run.sleep("nap", 2)
            results = run.map("branches", branch_task, [(waits and index == 0, index) for index in range(3)])
            self.require(results == [0, 1, 2], "steps", f"{run.id} got {results} from its children")
            self.require(first == self.stored[self.journal(run), "first"], "steps", f"{run.id} got another result")
            with suppress(WaitTimeout):
                value = run.wait_for("go", None if waits else 10)
                self.require(value == self.signals[self.journal(run), "go"], "steps", f"{run.id} got a later signal")

        branch_task = scheduler.task(name="branch", **OPTIONS["branch"])(branch)
        scheduler.task(name="flow", **OPTIONS["flow"])(flow)

    def entered(self, task):
        run = current_run()
        self.world.promises.saw_start(run, OPTIONS[task], None)
        run.meta["leg"] = run.meta.get("leg", 0) + 1
        parentage = self.world.promises.runs[run.id].parentage
        if parentage and parentage.parent in self.cancelled:
            self.require(
                invocation().began <= self.cancelled[parentage.parent], "steps", f"{run.id} outlived its parent"
            )
        return run

    def journal(self, run):
        return self.world.promises.runs[run.id].journal

    def work(self, name):
        world, run = self.world, current_run()
        self.require((self.journal(run), name) not in self.stored, "repeated", f"step {name} of {run.id} ran again")
        if not world.calm:
            world.host.sleep(world.random.uniform(0, 2))
            if world.random.random() < 0.08:
                world.crash_task()
            if world.random.random() < 0.12:
                raise ValueError("as planned")
        return world.random.random()

    def saw_write(self, old, new):
        if isinstance(new, Signal):
            self.require(old is None, "steps", f"a signal to {new.journal} was overwritten")
            self.signals[new.journal, new.name] = new.value
        elif isinstance(new, LogEntry):
            self.require(old is None, "steps", f"entry {new.number} of {new.journal} was overwritten")
            if new.name is not None:
                self.require(
                    (new.journal, new.name) not in self.stored, "repeated", f"{new.name} of {new.journal} ended twice"
                )
            if new.state == "succeeded":
                self.stored[new.journal, new.name] = new.result
        elif getattr(new, "state", None) == "cancelled" and hasattr(new, "id"):
            self.cancelled.setdefault(new.id, self.world.timeline.now)

    def unsignalled(self):
        """The runs that would rightly wait for ever. A child of a cancelled run isn't among them."""
        return [
            run.id
            for run in self.world.promises.runs.values()
            if run.waiting_for and run.waiting_for.kind == "signal" and (run.journal, "go") not in self.signals
            if not (run.parentage and run.parentage.parent in self.cancelled)
        ]

    def check_the_end(self):
        children = [run for run in self.world.promises.runs.values() if run.parentage]
        places = Counter((run.parentage.group, run.parentage.position) for run in children)
        self.require(max(places.values(), default=0) <= 1, "repeated", "a child was created twice")
        successes = Counter((run.parentage.journal, *run.args) for run in children if run.state == "succeeded")
        self.require(max(successes.values(), default=0) <= 1, "repeated", "a child succeeded twice")
