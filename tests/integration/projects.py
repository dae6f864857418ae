"""A user's project in a temporary folder, for tests of init, check and deploy."""

import json
import os
import sys
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from tickwork.cli.group import tickwork

APP_WITH_ROUTES = """\
from chalice import Chalice

app = Chalice(app_name="my_shop")


@app.route("/")
def index():
    return {"hello": "world"}
"""

REPORTS_TASK = """

@scheduler.task(queue="reports")
def build_report():
    return "built"
"""

REPORTS_HANDLER = """

@app.on_sqs_message(queue=scheduler.queue_name("reports"), batch_size=1, maximum_concurrency=2)
def worker_reports(event):
    return scheduler.work(event)
"""


@contextmanager
def _as_if_in_a_new_process(folder):
    def take_project_modules():
        return {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in ("app", "chalicelib")
        }

    saved = take_project_modules()
    try:
        with patch.dict(os.environ), patch.multiple(sys, path=sys.path[:], dont_write_bytecode=True), chdir(folder):
            yield
    finally:
        take_project_modules()
        sys.modules.update(saved)


@dataclass(frozen=True)
class Folder:
    root: Path

    @classmethod
    def new_project(cls, root):
        root.mkdir()
        folder = cls(root)
        assert folder.tickwork("init", ".").exit_code == 0
        return folder

    @classmethod
    def chalice_app(cls, root):
        folder = cls(root)
        folder.write("app.py", APP_WITH_ROUTES)
        folder.write("requirements.txt", "boto3\n")
        stages = {"dev": {"api_gateway_stage": "api"}, "live": {"environment_variables": {"SHOP": "open"}}}
        folder.write(".chalice/config.json", json.dumps({"version": "2.0", "app_name": "my_shop", "stages": stages}))
        return folder

    def tickwork(self, *arguments, answer=None):
        """Run a verb in this process. An exception that would be a traceback fails the test."""
        with _as_if_in_a_new_process(self.root):
            return CliRunner().invoke(tickwork, arguments, input=answer, catch_exceptions=False)

    def read(self, path):
        return (self.root / path).read_text()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def append(self, path, text):
        self.write(path, self.read(path) + text)

    def replace(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    @contextmanager
    def editing(self, path):
        document = json.loads(self.read(path))
        yield document
        self.write(path, json.dumps(document))

    def configure(self, function, **settings):
        """Change a function's settings in dev. One that has none starts from the default worker's."""
        with self.editing(".chalice/config.json") as config:
            functions = config["stages"]["dev"]["lambda_functions"]
            functions[function] = {**functions.get(function, functions["worker"]), **settings}

    def add_reports_queue(self):
        self.append("chalicelib/jobs.py", REPORTS_TASK)
        self.append("app.py", REPORTS_HANDLER)
        self.configure("worker_reports")

    def snapshot(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file() and path.suffix != ".pyc"}
