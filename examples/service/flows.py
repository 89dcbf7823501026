"""The service's two flows, each waiting for a `Shop`."""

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


@Reader
def place(shop: Shop) -> Node[Order, Receipt]:
    @graph
    def place(request: Wire[Order]) -> Wire[Receipt]:
        order = request >> ensure(check)
        customer = order >> Node(shop.customer).with_timeout(1).with_retry(RETRY)
        stock = order >> Node(shop.stock).with_timeout(1).with_retry(RETRY)
        tax = order >> Node(shop.tax).with_timeout(1).with_retry(RETRY).or_else(
            usual_tax, on=PASSING
        )
        total = parallel(order, customer, stock, tax, fail_fast=True) >> spread(price)
        return combine(order, customer, total) >> spread(shop.save)

    return place.on_loop()


@Reader
def advise(shop: Shop) -> Node[Order, Iterator[str]]:
    return (ensure(check) >> shop.advice >> keep(str.strip) >> each(as_event)).on_loop()
