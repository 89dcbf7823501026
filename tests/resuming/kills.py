"""`python -m tests.resuming.kills [KILLS [SEED]]` kills a resumable job at random moments.

Each job is run again, with its items in a new order, until it has published. Its output must be
that of an unbroken run, and no kill may lose more than the calls in flight.
"""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path
from time import sleep

from tests.resuming import victim

SIZE = len(victim.ITEMS)


def recorded(folder):
    """Counted in a copy, so that it is the next run that recovers the journal."""
    with tempfile.TemporaryDirectory() as copy:
        for file in folder.glob("job.journal*"):
            shutil.copy(file, copy)
        with closing(sqlite3.connect(Path(copy, "job.journal"))) as journal:
            if not journal.execute("SELECT 1 FROM sqlite_master").fetchall():
                return 0
            return journal.execute("SELECT count(*) FROM results").fetchone()[0]


def run_once(folder, mode, order, moment):
    """Kill it `pause` seconds after its first `events` lines. Gives its status and its events."""
    command = [sys.executable, victim.__file__, mode, str(order)]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:
        lines = [process.stdout.readline()]
        if moment is not None:
            events, pause = moment
            lines += [process.stdout.readline() for _ in range(events)]
            sleep(pause)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With its workers, which hold the pipe.
        lines += process.stdout.readlines()
    return process.returncode, Counter(map(str.strip, lines))


def one_job(mode, chance, most_kills, totals):
    with tempfile.TemporaryDirectory() as name:
        folder, held, kills = Path(name), 0, 0
        while True:
            order, all_events = chance.randrange(10**6), 2 * SIZE - held + 1
            # Its start and its end are short, and would otherwise seldom be hit.
            events = chance.choice([0, all_events, *(chance.randrange(all_events) for _ in "1234")])
            moment = events, chance.random() * (0.002 if events else 0.02)
            status, seen = run_once(folder, mode, order, moment if kills < most_kills else None)
            assert status in (0, -9), status
            kills += status == -9
            if (folder / "output").exists():
                unbroken = random.Random(order).sample(victim.ITEMS, SIZE)
                expected = "".join(f"{(row['id'], sorted(row['tags']))}\n" for row in unbroken)
                assert (folder / "output").read_text() == expected
                assert seen["call"] == SIZE - held, (seen, held)
                (folder / "output").unlink()
                if not (folder / "job.journal").exists():
                    assert os.listdir(folder) == []
                    break
                totals["kills after publishing"] += 1
            assert status == -9
            now = recorded(folder)
            lost = seen["call"] - (now - held)
            assert 0 <= lost <= victim.WORKERS[mode], (mode, seen, held, now)
            assert seen["passed"] <= now, (seen, now)
            totals["calls repeated"] += lost
            totals["kills before a first result"] += not now
            held = now
    totals.update(kills=kills, jobs=1)


def prove(kills, seed, most_for_a_job=8):
    chance, totals, modes = random.Random(seed), Counter(), cycle(victim.WORKERS)
    while totals["kills"] < kills:
        one_job(next(modes), chance, min(most_for_a_job, kills - totals["kills"]), totals)
    return totals


if __name__ == "__main__":
    kills, seed = [*map(int, sys.argv[1:]), *(200, 0)[len(sys.argv) - 1 :]]
    print(", ".join(f"{count} {what}" for what, count in prove(kills, seed).items()))
