"""The JSON API, as a Chalice blueprint, and the dashboard that `tickwork.web.server` serves beside it."""

from tickwork.web.gateway import blueprint

__all__ = ["blueprint"]
