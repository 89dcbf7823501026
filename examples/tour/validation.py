"""Every reason against a record is reported at once.

Prints:
    ('a grain has only letters', 'a sack weighs from 1 to 100 kg')
    Valid(value=Sack(grain='rye', kilos=50))
"""

from dataclasses import dataclass

from headrace import Validated, spread


@dataclass
class Sack:
    grain: str
    kilos: int


def check_grain(grain: str) -> Validated[str, str]:
    if grain.isalpha():
        return Validated.valid(grain)
    return Validated.invalid("a grain has only letters")


def check_kilos(kilos: int) -> Validated[str, int]:
    if 1 <= kilos <= 100:
        return Validated.valid(kilos)
    return Validated.invalid("a sack weighs from 1 to 100 kg")


@spread
def check_sack(grain: str, kilos: int) -> Validated[str, Sack]:
    return check_grain(grain).zip(check_kilos(kilos)).map(spread(Sack))


print(check_sack.run(("ry3", -5)).errors)
print(check_sack.run(("rye", 50)).result)
