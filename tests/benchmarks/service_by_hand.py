"""The flows of `examples/service` in plain asyncio, with the same behaviour."""

import asyncio
from contextlib import aclosing

from shop import Busy, as_event, check, price, usual_tax

PASSING = Busy, TimeoutError


async def patiently(call, order, fallback=None):
    for attempt in range(3):
        try:
            async with asyncio.timeout(1):
                return await call(order)
        except PASSING as error:
            if attempt < 2:
                await asyncio.sleep(
                    min(max(0.05 * 2**attempt, getattr(error, "retry_after", 0)), 2)
                )
            elif fallback is None:
                raise
    return fallback(order)


async def place(shop, request):
    order = check(request).get_or_raise()
    try:
        async with asyncio.TaskGroup() as group:
            customer = group.create_task(patiently(shop.customer, order))
            stock = group.create_task(patiently(shop.stock, order))
            tax = group.create_task(patiently(shop.tax, order, usual_tax))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    total = price(order, customer.result(), stock.result(), tax.result())
    return shop.save(order, customer.result(), total)


async def advise(shop, order):
    async with aclosing(shop.advice(order)) as words:
        async for word in words:
            if word.strip():
                yield as_event(word)
