import traceback
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum

import pytest
from hypothesis import settings

quick = settings(max_examples=60)


class Status(Enum):
    PENDING = "pending"
    SHIPPED = "shipped"


@dataclass(frozen=True)
class Sale:
    sale_id: int
    price: Decimal
    sold_at: datetime
    status: Status


def rows(source):
    return (source >> list).run()


def failure(source, kind):
    with pytest.raises(kind) as caught:
        rows(source)
    return caught.value


def then_raise(items, error):
    yield from items
    raise error


def everything_in(error):
    """All that a log or an error tracker could show of an exception and those linked to it."""
    texts = traceback.format_exception(error, limit=0)
    while error:
        texts += [repr(error), repr(vars(error))]
        error = error.__cause__ or error.__context__
    return "\n".join(texts)


def quoted(text):
    return '"' + text.replace('"', '""') + '"'
