"""Typed pipeline combinators that lose no row and no error.

>>> from headrace import Extract, Transform, spread
>>> (Extract("mill race") >> (Transform(str.upper) & len) >> spread("{} has {}".format)).run()
'MILL RACE has 9'

`>>` connects, `&` combines, and `|` combines at the same time. Start with `help(Node)`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from headrace._combinators.branching import when
from headrace._combinators.concat import concat
from headrace._combinators.distinct import distinct
from headrace._combinators.etl import Extract, Load, Transform
from headrace._combinators.fork import fork
from headrace._combinators.graphs import Wire, ensure, graph, identity
from headrace._combinators.groups import combine, parallel, spread
from headrace._combinators.reader import Reader, requires
from headrace._combinators.replay import failed_input
from headrace._combinators.sort import sort
from headrace._combinators.split_by import split_by
from headrace._combinators.streams import (
    batch,
    each,
    flatten,
    fold,
    fold_by,
    join,
    keep,
    take,
    validate,
)
from headrace._node.node import Node, Pipeline
from headrace._values.errors import (
    InvalidRow,
    RemoteError,
    StepTimeout,
    StreamAborted,
    TooManyRejects,
    WiringError,
)
from headrace._values.rate import RateLimit
from headrace._values.rejected import Rejected
from headrace._values.result import Failure, Result, Success
from headrace._values.retry import RetryConfig
from headrace._values.validated import Invalid, Valid, Validated
from headrace._values.writer import Writer, writes

__all__ = [
    "Extract",
    "Failure",
    "Invalid",
    "InvalidRow",
    "JournalError",
    "Load",
    "Node",
    "Observer",
    "Pipeline",
    "RateLimit",
    "Reader",
    "Rejected",
    "RemoteError",
    "Result",
    "RetryConfig",
    "Step",
    "StepTimeout",
    "StreamAborted",
    "Success",
    "TooManyRejects",
    "Trace",
    "Transform",
    "Valid",
    "Validated",
    "Wire",
    "WiringError",
    "Writer",
    "batch",
    "combine",
    "concat",
    "distinct",
    "each",
    "ensure",
    "failed_input",
    "flatten",
    "fold",
    "fold_by",
    "fork",
    "graph",
    "identity",
    "join",
    "keep",
    "parallel",
    "requires",
    "sort",
    "split_by",
    "spread",
    "stage",
    "take",
    "validate",
    "when",
    "writes",
]

if _TYPE_CHECKING:
    from headrace._engine.observe.observer import Observer
    from headrace._engine.observe.step import Step
    from headrace._engine.rules.commit import stage
    from headrace._engine.rules.journal import JournalError
    from headrace._views.trace import Trace
else:
    # These need the engine, which nothing else loads before the first run.
    _LATE = {
        "stage": "_engine.rules.commit",
        "JournalError": "_engine.rules.journal",
        "Observer": "_engine.observe.observer",
        "Step": "_engine.observe.step",
        "Trace": "_views.trace",
    }

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"headrace.{_LATE[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
