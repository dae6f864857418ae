"""Has Chalice's packager add the files that `tickwork.include` lists. Chalice has no setting or plug-in for it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from chalice.deploy.packager import BaseLambdaDeploymentPackager

from tickwork.bundle.contents import Bundle
from tickwork.errors import DefinitionError

_chalices_own_files = BaseLambdaDeploymentPackager._iter_app_filenames


def install() -> None:
    """From now on, every zip that Chalice builds in this process has the listed files, and no unlisted secret."""
    BaseLambdaDeploymentPackager._iter_app_filenames = _app_files  # type: ignore[method-assign]


def _app_files(self: BaseLambdaDeploymentPackager, project_dir: str) -> Iterator[tuple[str, str]]:
    """Each file's path and its name in the zip. Chalice hashes these too, so an edit of one gives a new zip."""
    root = Path(project_dir)
    # Chalice has put the stage's variables in the environment, in order to import the app.
    bundle = Bundle.of(root, json.loads((root / ".chalice/config.json").read_bytes()), os.environ.get("TICKWORK_STAGE"))
    if leaks := bundle.leaks():
        raise DefinitionError(" ".join(leaks))
    yield from _chalices_own_files(self, project_dir)
    yield from ((str(file), name) for name, file in bundle.included.items())
