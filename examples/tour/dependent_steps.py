"""The results of two pipelines shape a third: with `flat_map`, or more simply with `&`.

Prints:
    CHECKED NORTH MILL / 3 STONES
    CHECKED NORTH MILL / 3 STONES
"""

from headrace import Extract, Load, spread

mill = Extract("north").map("{} mill".format).map("checked {}".format)
stones = Extract(3).map("{} stones".format)
announce = str.upper >> Load(print)

mill.flat_map(lambda m: stones.flat_map(lambda s: Extract(f"{m} / {s}") >> announce)).run()


def side_by_side(left: str, right: str) -> str:
    return f"{left} / {right}"


((mill & stones) >> spread(side_by_side) >> announce).run()
