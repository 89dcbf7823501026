"""Pipelines connect to each other as steps do.

Prints:
    [12 kg][12 kg]
"""

from headrace import Pipeline, Transform

weigh: Pipeline[int, str] = Transform[int, int](lambda kilos: kilos + 2).map("{} kg".format)
stamp_twice: Pipeline[str, str] = Transform[str, str]("[{}]".format).map(lambda tag: tag * 2)

print((weigh >> stamp_twice).run(10))
