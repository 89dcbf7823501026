"""What a run says while it goes on."""

import logging
import sys

from headrace import Observer, Step
from headrace.io import StoreError

_logger = logging.getLogger("headrace.run")
# Below WARNING, these libraries log whole URLs and headers.
_TALKATIVE = "urllib3", "botocore", "boto3", "fsspec", "paramiko"


def show_from(level: str) -> None:
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.getLogger().level))


class Narrator(Observer):
    """Logs steps and retries. Keeps the first step, since a stopped run gives no trace."""

    def __init__(self, *, has_a_log: bool) -> None:
        self._has_a_log = has_a_log
        self.first: Step | None = None

    def started(self, step: Step) -> None:
        self.first = self.first or step
        _logger.debug("%s started", step.name)

    def finished(self, step: Step) -> None:
        _logger.info("%s: %s after %.3f s", step.name, step.status, step.seconds)

    def retrying(self, step: Step, error: Exception, delay: float) -> None:
        # The message of any other error may quote a row.
        cause = error if isinstance(error, StoreError) else f"{step.name}: {type(error).__name__}"
        if not self._has_a_log:
            print(f"headrace: {cause}; retrying in {delay:.3g} s", file=sys.stderr, flush=True)
        elif cause is error:  # The retry has logged itself, but only the kind of its error.
            _logger.warning("%s", error)
