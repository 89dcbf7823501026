"""Runs plans.

Each kind of record has one handler, a generator that yields an effect wherever it must wait.
`runtime.blocking` performs effects with threads and `runtime.tasks` with asyncio, so `run` and
`run_async` share every rule. `inline` is a shortcut for plain chains, and hands over to the
handlers as soon as anything out of the ordinary happens.

From the bottom up, each importing only from those before it: `runtime`, `rules`, `observe`,
`site`, `handlers`, `entry`, `inline`.
"""
