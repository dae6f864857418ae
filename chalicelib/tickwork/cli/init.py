"""`tickwork init` and `tickwork upgrade`."""

import shlex
from pathlib import Path

import click

from tickwork.cli.project import find_project, project_option
from tickwork.project import ProjectError
from tickwork.project.joining import add_missing_files, needed_edits, refuse_conflicting_pins, starter_for
from tickwork.project.upgrading import upgrade_project


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", help="A new app's name, which its AWS resources start with. By default, the folder's.")
@click.option("--edit", is_flag=True, help="In an existing app, add the lines instead of printing them.")
def init(directory: Path, name: str | None, edit: bool) -> None:
    """Start a project in DIR, or add Tickwork to the Chalice app that is there.

    It writes the files that are missing, overwrites nothing, and prints the lines that existing files need.
    """
    starter = starter_for(directory, name)
    refuse_conflicting_pins(directory)
    try:
        added = add_missing_files(directory, starter)
        edits = needed_edits(directory, starter)
        for needed in edits if edit else []:
            (directory / needed.path).write_text(needed.result, encoding="utf-8")
    except OSError as error:
        raise ProjectError(f"Can't write {error.filename}: {error.strerror}.") from error

    for path in added:
        click.echo(f"Created {directory / path}")
    for needed in edits:
        if edit:
            click.echo(f"Edited {directory / needed.path}")
        else:
            click.secho(f"\n{needed.how} {directory / needed.path}:\n", bold=True)
            click.echo(needed.addition, nl=False)

    folder = shlex.quote(str(directory))
    if not added and not edits:
        click.echo(f"{directory} has everything already.")
    elif edits and not edit:
        click.echo(f"\nTo have these lines added for you: tickwork init {folder} --edit\nThen run: tickwork check")
    else:
        change_folder = "" if directory.resolve() == Path.cwd() else f"  cd {folder}\n"
        click.echo(f"\nYour jobs go in chalicelib/{starter.jobs_module}.py. Next:\n{change_folder}  tickwork local")


@click.command()
@project_option
def upgrade() -> None:
    """Put the installed Tickwork in the project, for the next deploy.

    It replaces vendor/tickwork, and adds what this release needs to the template, the workers' policies and
    requirements.txt. Your edits of those files are kept.
    """
    for line in upgrade_project(find_project()):
        click.echo(line)
    click.echo("Next: tickwork check, and then tickwork deploy.")
