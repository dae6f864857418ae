"""A project's own copy of the framework, in vendor/tickwork.

Chalice puts vendor/ in the zip as it is. A line in requirements.txt would depend on how Tickwork was installed:
Chalice silently leaves out a folder, and can't build a git URL.
"""

import compileall
import hashlib
import shutil
from importlib import metadata
from pathlib import Path
from py_compile import PycInvalidationMode
from typing import Literal

from tickwork.scaffold.packaged import FILES, read_json
from tickwork.scaffold.starter import as_json
from tickwork.scaffold.template import TEMPLATE_PATH

VENDOR_PATH = Path("vendor/tickwork")
NEW_TEMPLATE_PATH = TEMPLATE_PATH.with_suffix(".new.json")

_PACKAGE = Path(__file__).parents[1]
_NOT_IN_LAMBDA = {"cli", "local", "project", "pytest_plugin.py", "scaffold", "testing", "testing.py"}
_ORIGIN = "origin.json"
_TEMPLATE = FILES / TEMPLATE_PATH.name


def _contents(package: Path) -> dict[Path, bytes]:
    """The files that Lambda needs. Line endings are evened out, since git may change them."""
    paths = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {
        path: _read(package / path)
        for path in paths
        if path.parts[0] not in {*_NOT_IN_LAMBDA, _ORIGIN} and "__pycache__" not in path.parts and path.name[0] != "."
    }


def _read(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def _digest(path: Path) -> str:
    return hashlib.sha256(_read(path)).hexdigest()


def is_current(root: Path) -> bool:
    """Whether the project's copy is the Tickwork that is running."""
    return _contents(root / VENDOR_PATH) == _contents(_PACKAGE)


def vendor(root: Path) -> None:
    """Put the running Tickwork in the project, in place of any earlier copy."""
    files, target = _contents(_PACKAGE), root / VENDOR_PATH
    if target.exists():
        shutil.rmtree(target)
    for path in files:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_PACKAGE / path, target / path)
    (target / _ORIGIN).write_text(as_json({"version": metadata.version("tickwork"), "template": _digest(_TEMPLATE)}))
    precompile(root, VENDOR_PATH)


def precompile(root: Path, folder: Path) -> None:
    """Write bytecode that is still valid in the zip, where files lose their times. Lambda can't cache its own.

    Python compares it with a hash of the source, and keeps to that kind when it recompiles, so it is never stale.
    """
    if (root / folder).is_dir():
        mode = PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(root / folder, ddir=folder, force=True, quiet=2, invalidation_mode=mode)


def upgrade_template(root: Path) -> Literal["kept", "replaced", "conflict"]:
    """Replace the template unless the user has edited it; then the new one goes beside it. Call before `vendor`."""
    origin, theirs = root / VENDOR_PATH / _ORIGIN, root / TEMPLATE_PATH
    given = read_json(origin).get("template") if origin.exists() else None
    current = _digest(theirs) if theirs.exists() else None
    if current is None or current == given != _digest(_TEMPLATE):
        theirs.parent.mkdir(exist_ok=True)
        shutil.copyfile(_TEMPLATE, theirs)
        return "replaced"
    if _digest(_TEMPLATE) in (given, current):
        return "kept"
    shutil.copyfile(_TEMPLATE, root / NEW_TEMPLATE_PATH)
    return "conflict"
