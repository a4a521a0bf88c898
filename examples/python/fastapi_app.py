"""A payment endpoint that a retry cannot charge twice, and a report that is built by one at a time.

uvicorn fastapi_app:app
"""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, MutableMapping
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request

import watchlock
import watchlock.aio
from watchlock.asgi import IdempotencyMiddleware

client = watchlock.aio.Client(os.environ.get("WATCHLOCK_URL", "redis://127.0.0.1:6379"))


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


def caller(scope: MutableMapping[str, Any]) -> str:
    """Whose request this is. It has no default, since all who got that would share responses."""
    return Request(scope).headers["authorization"]


app = FastAPI(lifespan=lifespan)
app.add_middleware(IdempotencyMiddleware, client=client, scope=caller)


@app.post("/payments", status_code=201)
async def pay(amount: int) -> dict[str, object]:
    return {"receipt": uuid.uuid4().hex, "amount": amount}


@app.put("/reports/{name}")
async def build_report(name: str) -> dict[str, int]:
    try:
        async with client.lock(f"report:{name}", wait=0) as hold:
            await asyncio.sleep(0.1)
            return {"version": hold.token}
    except watchlock.Busy:
        raise HTTPException(409, "the report is being built") from None
