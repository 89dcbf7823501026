"""A type checker refuses steps that do not fit. Ignore it, and the error names the step.

Prints:
    7!
    TypeError: headrace: raised in step 'exclaim' (step 2 of 2)
"""

from headrace import Extract, Transform


@Transform
def exclaim(text: str) -> str:
    return text + "!"


print((Extract(7) >> str >> exclaim).run())

try:
    # Without this comment, mypy and pyright report that an int cannot feed a str.
    (Extract(7) >> exclaim).run()  # type: ignore[operator]
except TypeError as error:
    print("TypeError:", *error.__notes__)
