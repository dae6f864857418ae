"""How the readers say that JSON doesn't fit an annotation."""

from collections.abc import Iterable


class Misfit(ValueError):
    """Its message says what the JSON should have been. It goes to logs, so it holds no value but an enum's."""


def unknown_fields(owner: str, names: Iterable[str]) -> Misfit:
    listed = ", ".join(f"{name!r:.80}" for name in sorted(names)[:5])
    return Misfit(f"{owner} has no field {listed}. Leave that out, or keep the field while stored values have it")
