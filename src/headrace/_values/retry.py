"""How often to try again, and how long to wait."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, final

from headrace._values import checks
from headrace._values.frozen import Value

if TYPE_CHECKING:
    from datetime import timedelta

    from headrace._values.errors import ErrorFilter

_A_MINUTE, _A_DAY = 60.0, 86_400.0


@final
class RetryConfig(Value):
    """Settings for `with_retry`. Times are seconds or `timedelta`.

    >>> config = RetryConfig(max_attempts=5, initial_delay=1, max_delay=5)
    >>> config.delay(1), config.delay(2), config.delay(3), config.delay(4)
    (1.0, 2.0, 4.0, 5.0)

    `jitter`, from 0 to 1, is the largest share of each wait to take off at random. `on` is an
    exception type, a tuple of them, or a predicate. With no `max_delay`, waits stop growing at
    one day. With `max_attempts=None` there is no limit on attempts, and they stop at a minute.
    """

    max_attempts: int | None = 3
    initial_delay: float | timedelta = 0.1
    backoff_factor: float = 2.0
    max_delay: float | timedelta | None = None
    jitter: float = 0.0
    on: ErrorFilter = Exception

    def __post_init__(self) -> None:
        if self.max_attempts is not None:
            checks.whole("max_attempts, which counts the first try,", self.max_attempts, least=1)
        checks.number("backoff_factor", self.backoff_factor, least=1)
        checks.error_filter(self.on)
        if not 0 <= self.jitter <= 1:
            raise ValueError(f"jitter is a share of each wait, from 0 to 1, not {self.jitter}")
        self._bounds()

    def _bounds(self) -> tuple[float, float]:
        first = checks.seconds("initial_delay", self.initial_delay)
        if self.max_delay is None:
            return first, max(first, _A_MINUTE if self.max_attempts is None else _A_DAY)
        return first, checks.seconds("max_delay", self.max_delay)

    def wait_after(self, error: Exception, failures: int, /) -> float:
        """The seconds to wait: `delay`, or the error's `retry_after` if that is longer.

        `max_delay` limits both.
        """
        asked: Any = getattr(error, "retry_after", None)
        asked = asked.total_seconds() if hasattr(asked, "total_seconds") else asked
        asked = int(asked) if isinstance(asked, str) and asked.isdecimal() else asked  # a header
        least = min(asked, self._bounds()[1]) if isinstance(asked, int | float) else 0.0
        return max(self.delay(failures), float(least))

    def delay(self, failures: int, /) -> float:
        """The seconds to wait after this many failed attempts."""
        first, longest = self._bounds()
        try:
            delay = float(min(first * float(self.backoff_factor) ** (failures - 1), longest))
        except OverflowError:
            delay = float(longest if first else 0)
        if self.jitter:
            # Not the shared generator, whose sequence the user may have seeded.
            from random import SystemRandom

            delay *= 1 - self.jitter * SystemRandom().random()
        return delay
