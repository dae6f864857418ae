"""Traces, by OpenTelemetry's conventions for messaging. A task's arguments and result are never put in a span."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from weakref import WeakSet

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from tickwork import CurrentRun, Scheduler, TaskStopped, is_failure

_installed: WeakSet[Scheduler] = WeakSet()


def install(scheduler: Scheduler, tracer_provider: TracerProvider | None = None) -> None:
    """Adds a producer span for each enqueue, a consumer span for each call of a task, and a span for each step.

    Call it in every program that enqueues or works. A second call does nothing.

    Args:
        scheduler: Whose runs to trace.
        tracer_provider: By default, the global one.
    """
    if scheduler in _installed:
        return
    _installed.add(scheduler)
    tracer = trace.get_tracer("tickwork", tracer_provider=tracer_provider)

    @scheduler.on_enqueue
    def produce(carrier: dict[str, str], task: str, queue: str) -> None:
        attributes = _messaging("create", task, queue)
        with tracer.start_as_current_span(f"create {task}", kind=SpanKind.PRODUCER, attributes=attributes):
            propagate.inject(carrier)

    @scheduler.middleware
    def consume(run: CurrentRun, call: Callable[[], Any]) -> Any:
        sender = propagate.extract(run.context, context.Context())
        producer = trace.get_current_span(sender).get_span_context()
        attributes = _messaging("process", run.task, run.queue) | _about(run)
        links = [Link(producer)] if producer.is_valid else []
        span = tracer.start_span(f"process {run.task}", sender, SpanKind.CONSUMER, attributes, links)
        token = context.attach(sender)
        try:
            with _current(span):
                if not producer.is_valid:
                    propagate.inject(run.context)  # So that a scheduled run's later calls join this trace.
                result = call()
                span.set_attribute("tickwork.run.suspended", run.suspended)
                return result
        finally:
            context.detach(token)

    @scheduler.around_step
    def step(run: CurrentRun, name: str) -> AbstractContextManager[None]:
        return _current(tracer.start_span(f"step {name}", attributes={"tickwork.step.name": name, **_about(run)}))


def _messaging(operation: str, task: str, queue: str) -> dict[str, Any]:
    return {
        "messaging.system": "tickwork",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": task,
        "tickwork.queue": queue,
    }


def _about(run: CurrentRun) -> dict[str, Any]:
    job = {"tickwork.job": run.job} if run.job else {}
    return {"messaging.message.id": run.id, "tickwork.run.attempt": run.attempt, **job}


@contextmanager
def _current(span: Span) -> Iterator[None]:
    """Makes the span the current one and then ends it. OpenTelemetry by itself would take a RetryAfter for an error."""
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            if is_failure(error) or isinstance(error, TaskStopped):
                span.record_exception(error)
                kind = type(error)
                span.set_attribute("error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))
                span.set_status(StatusCode.ERROR, f"{kind.__name__}: {error}")
            raise
