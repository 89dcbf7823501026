"""Running steps on a Dask cluster. Needs the `dask` extra."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from headrace.extend import require

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["executor"]


def executor(client: Client, /, **options: Any) -> Executor:
    """An executor for `each` and `parallel` that runs their tasks on the client's cluster.

    `options`, such as `resources=` or `workers=`, go to `Client.get_executor`. A task whose worker
    dies is run again, so a remote step runs at least once: let it replace its output, not append.
    """
    if not isinstance(client, require("distributed", "dask").Client):
        raise TypeError(f"executor takes a distributed.Client, not a {type(client).__name__}")
    # Dask would run identical tasks only once, taking them to be pure.
    made: Executor = client.get_executor(**options, pure=False)
    return made
