"""The `tickwork` command. Its libraries come with the `local` extra, so nothing is imported until it runs."""

import sys

from tickwork.cli.missing_extra import missing_extra


def main() -> None:
    """Runs the command line, and exits with the verb's status."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from tickwork.cli.group import tickwork

        tickwork(prog_name="tickwork")
    except ModuleNotFoundError as error:
        if (advice := missing_extra(error)) is None:
            raise
        sys.exit(f"Error: {advice}")
