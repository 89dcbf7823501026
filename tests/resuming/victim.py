"""The job that `kills` runs: `victim.py MODE SEED`. It prints a line for each event."""

import asyncio
import multiprocessing
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from time import sleep

from headrace import Extract, Node, each, stage

ITEMS = [{"id": n % 50, "tags": {"a", "b", str(n % 50)}} for n in range(60)]  # Ten come twice.
WORKERS = {"plain": 1, "threads": 4, "async": 4, "executor": 4, "processes": 4}
EXECUTORS = {
    "executor": lambda: ThreadPoolExecutor(4),
    # Forked during the run, so that the workers inherit the open journal.
    "processes": lambda: ProcessPoolExecutor(4, multiprocessing.get_context("fork")),
}


def say(event):
    os.write(1, f"{event}\n".encode())


def ask(item):
    say("call")
    sleep(random.random() / 1000)
    return item["id"], sorted(item["tags"])


async def ask_later(item):
    say("call")
    await asyncio.sleep(random.random() / 1000)
    return item["id"], sorted(item["tags"])


def passed(answer):
    say("passed")
    return answer


def save(answers):
    with open("draft", "w") as draft:
        draft.writelines(f"{answer}\n" for answer in answers)
    say("staged")
    stage(publish=lambda: os.replace("draft", "output"), discard=lambda: os.unlink("draft"))


def job(mode, seed):
    items = random.Random(seed).sample(ITEMS, len(ITEMS))
    step = Node(ask_later if mode == "async" else ask).checkpoint(version=1)
    executor = EXECUTORS[mode]() if mode in EXECUTORS else None
    answers = each(step, workers=WORKERS[mode], executor=executor)
    return Extract(items) >> answers >> each(passed) >> save


if __name__ == "__main__":
    resumable = job(sys.argv[1], int(sys.argv[2])).resumable("job.journal")
    Node(abs).checkpoint().resumable("warm.journal").run(1)  # So that no kill lands in an import.
    say("ready")
    resumable.run()
