"""An order service. To serve it: `UPSTREAM=http://... uvicorn --factory app:from_environment`."""

import os
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from flows import advise, place
from shop import Busy, Order, Receipt, Settings, SoldOut

from headrace import InvalidRow

STATUSES: dict[type[Exception], int] = {InvalidRow: 422, SoldOut: 409, Busy: 503, TimeoutError: 504}


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(exception_handlers=dict.fromkeys(STATUSES, refusal))
    placing, advising = place.using(settings.open), advise.using(settings.open)

    @app.post("/orders")
    async def orders(order: Order) -> Receipt:
        return await placing.run_async(order)

    # As a dependency it starts before the response does, and ends after it, however that ends.
    async def events(order: Order) -> AsyncIterator[AsyncIterator[str]]:
        async with advising.stream(order) as rows:
            yield rows

    @app.post("/advice")
    async def advice(rows: Annotated[AsyncIterator[str], Depends(events)]) -> StreamingResponse:
        return StreamingResponse(rows, media_type="text/event-stream")

    return app


async def refusal(request: Request, error: Exception) -> JSONResponse:
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"reasons": error.args if status < 500 else []}, status)


def from_environment() -> FastAPI:
    return create_app(Settings(os.environ["UPSTREAM"], os.environ.get("DATABASE", "orders.sqlite")))
