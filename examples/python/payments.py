"""Charges a card at a provider, and books the amount to an account: once, whatever fails."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated

import asyncpg
import httpx
from fastapi import APIRouter, Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse

import watchlock.aio
from watchlock.fastapi import idempotent
from watchlock.sql import fence

client = watchlock.aio.Client(os.environ["WATCHLOCK_URL"], watchdog_timeout=3)
provider: httpx.AsyncClient
pool: asyncpg.Pool


async def book(answer: httpx.Response) -> JSONResponse:
    """Books a charge, unless that has been done. So it is safe to call again after any error."""
    if answer.status_code == 402:
        return JSONResponse({"error": "declined"}, 402)
    charge = answer.raise_for_status().json()
    lock = client.lock(f"account:{charge['account']}", wait=5)
    async with lock as hold, pool.acquire() as db, db.transaction():
        await fence(db, hold)
        balance = await db.fetchval("SELECT balance FROM booking WHERE charge = $1", charge["id"])
        if balance is None:
            read = "SELECT balance FROM account WHERE id = $1"
            balance = await db.fetchval(read, charge["account"]) + charge["amount"]
            write = "UPDATE account SET balance = $1 WHERE id = $2"
            await db.execute(write, balance, charge["account"])
            await db.execute("INSERT INTO booking VALUES ($1, $2)", charge["id"], balance)
    return JSONResponse({"charge": charge["id"], "balance": balance}, 201)


async def recover(hold: watchlock.aio.Hold, _: Request) -> object:
    answer = await provider.get("/charges", params={"key": hold.name})
    return watchlock.NOT_DONE if answer.status_code == 404 else await book(answer)


async def user_id(user: Annotated[str, Header()]) -> str:
    return user  # This stands for your authentication.


payments = APIRouter(route_class=idempotent(client, scope=user_id, required=True, recover=recover))


@payments.post("/payments")
async def pay(
    request: Request,
    account: Annotated[str, Depends(user_id)],
    amount: Annotated[int, Body(embed=True, gt=0)],
) -> JSONResponse:
    key = {"Idempotency-Key": request.scope["watchlock.hold"].name}
    order = {"account": account, "amount": amount}
    return await book(await provider.post("/charges", headers=key, json=order))


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    global pool, provider
    provider = httpx.AsyncClient(base_url=os.environ["PROVIDER_URL"], timeout=3)
    pool = asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1)
    async with pool, provider, client:  # The client closes first, and waits for running payments.
        yield


app = FastAPI(lifespan=lifespan)
app.include_router(payments)
