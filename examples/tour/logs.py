"""Each step adds to a log that travels with the value.

Prints:
    ['weighed sack 17', 'ground 50 kg']
    36
"""

from collections.abc import Generator

from headrace import Extract, Writer, writes


def weigh(sack: int) -> Writer[str, int]:
    return Writer([f"weighed sack {sack}"], 50)


@writes
def grind(weighed: Writer[str, int]) -> Generator[str, None, int]:
    kilos = yield from weighed
    yield f"ground {kilos} kg"
    return kilos * 72 // 100


log, flour = (Extract(17) >> weigh >> grind).run().run()
print(log)
print(flour)
