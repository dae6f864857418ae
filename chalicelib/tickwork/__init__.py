"""Scheduled jobs and background tasks on AWS Lambda."""

from tickwork.errors import DefinitionError, ScheduleError, TickworkError
from tickwork.schedules import Schedule, parse_schedule

__all__ = ["DefinitionError", "Schedule", "ScheduleError", "TickworkError", "parse_schedule"]
