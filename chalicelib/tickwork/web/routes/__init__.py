"""The routes. The blueprint, the loopback server and the OpenAPI document are all made from `ROUTES`."""

from tickwork.web.routes import bulk, jobs, runs, stage
from tickwork.web.routes.table import ROUTES

__all__ = ["ROUTES", "bulk", "jobs", "runs", "stage"]
