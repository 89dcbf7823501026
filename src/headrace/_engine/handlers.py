"""The handler of each kind of record: `handler(site, value, region)` gives a job."""

from collections.abc import Callable

from headrace._engine import basic, groups, guards
from headrace._engine.observe import watch
from headrace._engine.runtime.effects import Job
from headrace._engine.streams import fork, reshape, rows, source
from headrace._plan import records as r

HANDLERS: dict[type[r.Plan], Callable[..., Job]] = {
    r.Call: basic.call,
    r.Constant: basic.constant,
    r.Chain: basic.chain,
    r.Tap: basic.tap,
    r.Bind: basic.bind,
    r.Branch: basic.branch,
    r.Group: groups.group,
    r.Unnest: groups.unnest,
    r.Retry: guards.retry,
    r.Recover: guards.recover,
    r.Timeout: guards.timeout,
    r.Atomic: guards.atomic,
    r.Observed: watch.observed,
    r.Source: source.source,
    r.Each: rows.rows,
    r.Keep: rows.rows,
    r.Validate: rows.rows,
    r.Take: rows.rows,
    r.Fold: rows.rows,
    r.FoldBy: rows.rows,
    r.Batch: reshape.batch,
    r.Flatten: reshape.flatten,
    r.Join: reshape.join,
    r.Fork: fork.fork,
}
