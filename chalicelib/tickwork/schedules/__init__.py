"""Text to instants. Nothing here talks to AWS."""

from tickwork.schedules.calendars import Calendar, CalendarSpec
from tickwork.schedules.schedule import Schedule, ScheduleSpec, parse_schedule
from tickwork.schedules.zones import load_zone

__all__ = ["Calendar", "CalendarSpec", "Schedule", "ScheduleSpec", "load_zone", "parse_schedule"]
