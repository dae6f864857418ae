"""The manual's examples run, and what it points to exists."""

import dataclasses
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import tickwork
from tests.integration.running_local import RunningLocal

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/migrating.md", "docs/testing.md"])
def test_python_examples_run(page, sandbox):
    names = {}
    box = None if page == "docs/testing.md" else sandbox(tickwork.Scheduler(), now="2027-03-10T12:01:00Z")
    for _, source in blocks(page, "python"):
        exec(compile(source, page, "exec"), names)
        if box:
            box.deploy(names["scheduler"])
    assert names["scheduler"].registry.jobs
    if box:
        box.advance("2m")
        assert list(names["scheduler"].runs(state="failed")) == []


@pytest.mark.parametrize("page", ["docs/applications.md", "docs/flow-control.md", "docs/steps.md", "docs/payments.md"])
def test_guides_run(page, sandbox):
    names = {}
    (_, declarations), *examples = blocks(page, "python")
    exec(compile(declarations, page, "exec"), names)
    sandbox(names["scheduler"], now="2027-03-10T12:01:00Z")
    for _, source in examples:
        exec(compile(source, page, "exec"), names)
    assert list(names["scheduler"].runs(state="succeeded"))
    assert len(list(names["scheduler"].runs(state="failed"))) == (page == "docs/payments.md")


def test_every_public_name_has_a_docstring():
    public = [getattr(tickwork, name) for name in tickwork.__all__]
    members = [
        member
        for kind in public
        if isinstance(kind, type)
        for base in kind.__mro__
        if base.__module__.startswith("tickwork")
        for name, member in vars(base).items()
        if not name.startswith("_") and (callable(member) or isinstance(member, property | classmethod))
        if not isinstance(member, tickwork.RunState)
    ]
    # A dataclass with no docstring is given its signature as one.
    undocumented = [each for each in (*public, *members) if re.match(r"$|\w+\(", each.__doc__ or "")]
    assert undocumented == []


def test_tutorial_works_as_written(tmp_path):
    """Its `bash` blocks, the install and the deploy, are tried in tests/deployed."""
    folder, said = tmp_path, {}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as running:
        for language, text in blocks("docs/tutorial.md", "sh", "python"):
            if language == "python":
                with (folder / re.match(r"# (\S+\.py)", text)[1]).open("a") as file:
                    file.write(text)
                continue
            for command in text.splitlines():
                if command.startswith("cd "):
                    folder /= command.removeprefix("cd ")
                elif command == "tickwork local":
                    running.enter_context(RunningLocal(folder, "--workers", "2"))
                else:
                    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "capture_output": True, "text": True}
                    done = subprocess.run(command, shell=True, **options)
                    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
                    said[command] = done.stdout
    assert said["tickwork runs send_invoice"].count("send_invoice@") == 2
    assert "invoicing cy" in said["tickwork logs send_invoice"]
    assert "too chatty" in said["tickwork jobs"]
    assert "3 passed" in said["pytest"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_guarantees_name_tests_that_exist():
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert len(named) > 20
    assert [name for name in named if f"def {name}(" not in sources] == []


def test_api_page_covers_every_method_and_field():
    page = (ROOT / "docs/api.md").read_text()
    methods = {name for name in dir(tickwork.Scheduler) if not name.startswith("_")} - {"engine"}
    fields = {
        field.name for record in (tickwork.Job, tickwork.Run) for field in dataclasses.fields(record) if field.repr
    }
    assert [name for name in methods | fields if not re.search(rf"[`.]{name}\b", page)] == []
