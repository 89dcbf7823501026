"""A handler supplies the result of a step that fails.

Prints:
    level unknown (the gauge is dry)
"""

from headrace import Extract, Load


@Extract
def water_level() -> str:
    raise OSError("the gauge is dry")


pipeline = water_level.on_failure(lambda error: f"level unknown ({error})") >> Load(print)
pipeline.run()
