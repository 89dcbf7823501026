"""Runs plans.

Each kind of record has one handler, a generator that yields an effect wherever it must wait.
`runtime.blocking` performs effects with threads and `runtime.tasks` with asyncio, so `run` and
`run_async` share every rule. A record may also say how it is written as source, for the
`shortcut`, which hands over to the handlers as soon as anything out of the ordinary happens.

From the bottom up, each importing only from those before it: `runtime`, `rules`, `observe`,
`site`, `shortcut`, `handlers`, `entry`, `inline`.
"""
