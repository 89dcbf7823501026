"""The service's two flows, each waiting for a `Shop`."""

from __future__ import annotations

from collections.abc import Iterator

from shop import Busy, Order, Receipt, Shop, as_event, check, price, usual_tax

from headrace import (
    Node,
    Reader,
    RetryConfig,
    Wire,
    combine,
    each,
    ensure,
    graph,
    keep,
    parallel,
    spread,
)

PASSING = Busy, TimeoutError
RETRY = RetryConfig(initial_delay=0.05, max_delay=2, on=PASSING)
# A reader's function runs for each request, so what needs no shop is built here, once.
checked, priced, words, events = ensure(check), spread(price), keep(str.strip), each(as_event)


@Reader
def place(shop: Shop) -> Node[Order, Receipt]:
    @graph
    def place(request: Wire[Order]) -> Wire[Receipt]:
        order = request >> checked
        customer = order >> Node(shop.customer).with_timeout(1).with_retry(RETRY)
        stock = order >> Node(shop.stock).with_timeout(1).with_retry(RETRY)
        tax = order >> Node(shop.tax).with_timeout(1).with_retry(RETRY).or_else(
            usual_tax, on=PASSING
        )
        total = parallel(order, customer, stock, tax, fail_fast=True) >> priced
        return combine(order, customer, total) >> spread(shop.save)

    return place.on_loop()


@Reader
def advise(shop: Shop) -> Node[Order, Iterator[str]]:
    return (checked >> shop.advice >> words >> events).on_loop()
