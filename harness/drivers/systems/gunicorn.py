"""`app` runs the job that is posted to it."""

from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

from harness.drivers.call import KernelCall
from harness.drivers.errors import JobFailed

JOB_FAILED = HTTPStatus.UNPROCESSABLE_ENTITY  # A 500 is what gunicorn itself may send.


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    job = KernelCall.from_text(environ["wsgi.input"].read())
    try:
        status, body = HTTPStatus.OK, job().encode()
    except JobFailed as error:
        status, body = JOB_FAILED, str(error).encode()
    start_response(f"{status.value} {status.phrase}", [("Content-Length", str(len(body)))])
    return [body]
