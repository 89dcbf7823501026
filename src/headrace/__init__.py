"""Typed pipeline combinators that lose no row and no error.

>>> from headrace import Extract, Transform, spread
>>> (Extract("mill race") >> (Transform(str.upper) & len) >> spread("{} has {}".format)).run()
'MILL RACE has 9'

`>>` connects, `&` combines, and `|` combines at the same time. Start with `help(Node)`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from headrace._core.combinators.branching import when
from headrace._core.combinators.etl import Extract, Load, Transform
from headrace._core.combinators.graphs import Wire, ensure, graph, identity
from headrace._core.combinators.groups import combine, parallel, spread
from headrace._core.combinators.reader import Reader, requires
from headrace._core.node import Node, Pipeline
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
    "each_batch",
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
    "prefetch",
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
    from headrace._observing.observer import Observer
    from headrace._observing.step import Step
    from headrace._observing.trace import Trace
    from headrace._publishing.commit import stage
    from headrace._resuming.failed_input import failed_input
    from headrace._resuming.journal import JournalError
    from headrace._streams.concat import concat
    from headrace._streams.distinct import distinct
    from headrace._streams.fork import fork
    from headrace._streams.sort import sort
    from headrace._streams.split_by import split_by
    from headrace._streams.steps import (
        batch,
        each,
        each_batch,
        flatten,
        fold,
        fold_by,
        join,
        keep,
        prefetch,
        take,
        validate,
    )
else:
    # A layer is loaded when one of its names is first used.
    _LAYERS = {
        "_observing.observer": "Observer",
        "_observing.step": "Step",
        "_observing.trace": "Trace",
        "_publishing.commit": "stage",
        "_resuming.failed_input": "failed_input",
        "_resuming.journal": "JournalError",
        "_streams.concat": "concat",
        "_streams.distinct": "distinct",
        "_streams.fork": "fork",
        "_streams.sort": "sort",
        "_streams.split_by": "split_by",
        "_streams.steps": (
            "batch each each_batch flatten fold fold_by join keep prefetch take validate"
        ),
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _LAYERS.items():
            if name in names.split():
                return globals().setdefault(
                    name, getattr(import_module(f"headrace.{module}"), name)
                )
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
