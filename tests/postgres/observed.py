"""An app that reports to Sentry and OpenTelemetry and keeps a pool of database connections, all set up at import."""

import os

import sentry_sdk
import sqlalchemy
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tickwork import Scheduler, current_run

COLLECTOR = os.environ["COLLECTOR"]
sentry_sdk.init(f"http://key@{COLLECTOR}/1")
provider = TracerProvider()
# Left to itself, it would send nothing for an hour.
provider.add_span_processor(
    BatchSpanProcessor(OTLPSpanExporter(f"http://{COLLECTOR}/v1/traces"), schedule_delay_millis=3_600_000)
)
trace.set_tracer_provider(provider)
database = sqlalchemy.create_engine(os.environ["DATABASE"])

scheduler = Scheduler()


@scheduler.task
def observe():
    sentry_sdk.capture_message(current_run().id)
    with trace.get_tracer(__name__).start_as_current_span(current_run().id), database.connect() as connection:
        return connection.scalar(sqlalchemy.text("select pg_backend_pid()"))
