"""What will be in the zip that Chalice builds."""

import re
from collections.abc import Iterator
from pathlib import Path

from tickwork.project.findings import Finding, error, warning
from tickwork.scaffold.starter import missing_requirements, requirement_name
from tickwork.scaffold.vendoring import VENDOR_PATH, is_current

IN_TREE_PATH = Path("chalicelib/tickwork")


def requirement_lines(root: Path) -> list[str]:
    """The lines of requirements.txt and of the files that it includes, without comments."""
    lines, files = [], [(root / "requirements.txt").resolve()]
    for path in files:
        for line in path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []:
            if included := re.match(r"\s*(?:-r|--requirement)[\s=]*(\S+)", line):
                files += {(path.parent / included[1]).resolve()} - set(files)
            elif line := re.sub(r"(^|\s)#.*", "", line).strip():
                lines.append(line)
    return lines


def _is_our_wheel(line: str) -> bool:
    return bool(re.search(r"\btickwork-[^/]*\.whl", line))


def carries_framework(root: Path) -> bool:
    copies = (root / path / "__init__.py" for path in (VENDOR_PATH, IN_TREE_PATH))
    return any(copy.is_file() for copy in copies) or any(map(_is_our_wheel, requirement_lines(root)))


def check_zip(root: Path) -> Iterator[Finding]:
    lines = requirement_lines(root)
    if not carries_framework(root):
        yield error(f"The zip would have no Tickwork in it. Run `tickwork upgrade` to put it in {VENDOR_PATH}.")
    elif (root / VENDOR_PATH).exists() and not is_current(root):
        yield warning(
            f"{VENDOR_PATH}, which is what gets deployed, differs from the Tickwork that is installed. "
            "Run `tickwork upgrade`, or install the version that the project has."
        )
    for line in lines:
        if requirement_name(line) == "tickwork" and not _is_our_wheel(line):
            yield error(f"Remove {line!r} from requirements.txt: the zip gets Tickwork from {VENDOR_PATH}.")
        elif re.match(r"-e\s|[./]", line) and (root / line.removeprefix("-e").strip().partition("[")[0]).is_dir():
            yield warning(f"requirements.txt: Chalice leaves the folder {line!r} out of the zip. Name a wheel instead.")
    if not any(map(_is_our_wheel, lines)) and (missing := missing_requirements(lines)):
        yield error(f"requirements.txt lacks what Tickwork needs in Lambda. Add: {'  '.join(missing)}")
