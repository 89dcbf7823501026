"""Transforms of one value. An empty cell stays empty, and text is converted whole or refused."""

from decimal import ROUND_CEILING, Decimal, InvalidOperation
from typing import Any

from headrace.io.errors import excerpt
from headrace.io.records import render
from headrace.jobs.errors import Unfit

# Python's own limit on the digits of an int; it stops "1e999999999" from filling the memory.
_MAX_DIGITS = 4300
_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0"], False),
}


def is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def text_of(value: object) -> str:
    if not isinstance(value, str):
        raise Unfit(f"{excerpt(value)} is not text")
    return value


def number_of(value: object) -> Decimal:
    """The exact, finite number that `value` is or spells."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        comma = isinstance(value, str) and "," in value
        advice = " (write it with a decimal point and no thousands separator)" if comma else ""
        raise Unfit(f"{excerpt(value)} is not a number{advice}") from None
    if not number.is_finite():
        raise Unfit(f"{excerpt(value)} is not a number")
    if abs(number.adjusted()) >= _MAX_DIGITS:
        raise Unfit(f"{excerpt(value)} has more than {_MAX_DIGITS} digits")
    return number


def identity(value: Any) -> Any:
    return value


def to_string(value: object) -> str:
    """The value as it is written in a CSV cell."""
    return render.as_text(value)


def to_symbol(value: object) -> str | None:
    return None if value is None else to_string(value)


def to_integer(value: object) -> int | None:
    if value.__class__ is str:
        try:
            return int(value)
        except ValueError:
            pass
    if is_empty(value):
        return None
    number = number_of(value)
    if number != number.to_integral_value():
        raise Unfit(f"{excerpt(value)} is not a whole number")
    return int(number)


def to_float(value: object) -> float | None:
    if value.__class__ is str:
        try:
            number = float(value)
            if number - number == 0.0:  # false of NaN and infinity, and quicker than isfinite
                return number
        except ValueError:
            pass
    if is_empty(value):
        return None
    number = float(number_of(value))
    if number - number != 0.0:
        raise Unfit(f"{excerpt(value)} is too large for a float")
    return number


def to_decimal(value: object) -> Decimal | None:
    """An exact number, spelled as Ruby spells it: `42` is `42.0`, and `1.50` is `1.5`."""
    if is_empty(value):
        return None
    whole, _, fraction = format(number_of(value), "f").partition(".")
    return Decimal(f"{whole}.{fraction.rstrip('0') or '0'}")


def to_boolean(value: object) -> bool | None:
    if is_empty(value):
        return None
    answer = _BOOLEANS.get(str(value).strip().lower())
    if answer is None:
        raise Unfit(f"{excerpt(value)} is not one of {', '.join(_BOOLEANS)}")
    return answer


def round_up(value: object) -> int | None:
    return None if is_empty(value) else int(number_of(value).to_integral_value(ROUND_CEILING))


def upcase(value: object) -> str | None:
    return None if value is None else text_of(value).upper()


def split(value: object) -> str | None:
    """The first word."""
    return None if is_empty(value) else text_of(value).split(maxsplit=1)[0]


def as_json(value: object) -> str | None:
    return None if value is None else render.as_json(value)
