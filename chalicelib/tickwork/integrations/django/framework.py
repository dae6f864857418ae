"""Django's tasks framework: `django.tasks` from Django 6.0 on, and before that its backport, `django-tasks`."""

from importlib import import_module
from typing import Any

import django

_PACKAGE = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
_JSON = "django.utils.json" if django.VERSION >= (6, 0) else "django_tasks.utils"

base: Any = import_module(f"{_PACKAGE}.base")
signals: Any = import_module(f"{_PACKAGE}.signals")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
normalize_json: Any = import_module(_JSON).normalize_json
InvalidTask: Any = exceptions.InvalidTask if django.VERSION >= (6, 0) else exceptions.InvalidTaskError
