"""The two Lambda functions. The jobs are in chalicelib/jobs.py, and the sizes and roles in .chalice/config.json."""

import os

from chalice.app import Chalice, CloudWatchEvent, Rate, SQSEvent

from chalicelib.jobs import scheduler

app = Chalice(app_name="tickwork-example")
MAX_WORKERS = int(os.environ.get("TICKWORK_MAX_WORKERS", "5"))


@app.schedule(Rate(1, Rate.MINUTES))
def dispatcher(event: CloudWatchEvent) -> dict[str, int]:
    return scheduler.dispatch(event)


@app.on_sqs_message(queue=scheduler.queue_name(), batch_size=1, maximum_concurrency=MAX_WORKERS)
def worker(event: SQSEvent) -> None:
    scheduler.work(event)
