"""`app` has one task, which runs a job."""

import json
import os
from typing import Any

from celery import Celery

from harness.drivers.call import KernelCall
from harness.drivers.errors import JobFailed

CONFIG_VARIABLE = "RPCHARNESS_CELERY_CONFIG"

app = Celery()
app.conf.update(json.loads(os.environ.get(CONFIG_VARIABLE, "{}")))


def _run_job(task: Any, text: str, retries: int) -> str:
    try:
        return KernelCall.from_text(text)()
    except JobFailed as error:
        raise task.retry(exc=error, countdown=0, max_retries=retries) from None


task = app.task(_run_job, name="job", bind=True)
