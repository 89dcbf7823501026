"""Typed nodes that pass Polars LazyFrames: headrace wires the steps, and Polars does the work.

Prints:
    [('north', 90), ('south', 25)]
"""

import polars as pl

from headrace import Extract, Transform, spread


@Extract
def deliveries() -> pl.LazyFrame:
    return pl.LazyFrame({"farm": [1, 2, 1, 3], "kilos": [50, 25, 40, 0]})


@Extract
def farms() -> pl.LazyFrame:
    return pl.LazyFrame({"farm": [1, 2, 3], "region": ["north", "south", "south"]})


@Transform
def not_empty(frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame.filter(pl.col("kilos") > 0)


@spread
def by_region(deliveries: pl.LazyFrame, farms: pl.LazyFrame) -> pl.LazyFrame:
    joined = deliveries.join(farms, on="farm")
    return joined.group_by("region").agg(pl.col("kilos").sum()).sort("region")


@Transform
def collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect()


# Nothing is read before `collect`, so the retry wraps the whole query.
pipeline = ((deliveries >> not_empty & farms) >> by_region >> collect).with_retry(on=OSError)
print(pipeline.run().rows())
