"""Two sources meet, and the result goes to two places. A last step tidies up.

Prints:
    ledger: MILLER wants 3 sacks
    letter: MILLER wants 3 sacks
    floor swept
"""

from headrace import Extract, Load, Transform, spread


def describe(customer: str, order: str) -> str:
    return f"{customer} wants {order}"


@Load
def record(line: str) -> None:
    print("ledger:", line)


@Load
def confirm(line: str) -> None:
    print("letter:", line)


customer = Extract("miller") >> Transform(str.upper)
order = Extract("3 sacks")
sweep = Extract(lambda: print("floor swept"))

pipeline = ((customer & order) >> spread(describe) >> (record & confirm)).then(sweep)
pipeline.run()
