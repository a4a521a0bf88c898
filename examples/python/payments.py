"""Payments with an idempotency key, a lock on the account and a fenced write.

The key keeps a retry from paying twice. The lock keeps two payments from spending one balance.
The fence keeps a payment that has lost its lock from writing.

    WATCHLOCK_URL=redis://127.0.0.1:6379 uvicorn payments:app
"""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException

import watchlock
import watchlock.aio
from watchlock.fastapi import idempotent

TOKENS = {"Bearer first": "ada", "Bearer refreshed": "ada"}

client = watchlock.aio.Client(os.environ.get("WATCHLOCK_URL", "redis://127.0.0.1:6379"))
database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
database.execute("CREATE TABLE account AS SELECT 'ada' AS id, 100 AS balance, 0 AS fence")


async def user_id(authorization: Annotated[str, Header()] = "") -> str:
    if authorization not in TOKENS:
        raise HTTPException(401)
    return TOKENS[authorization]


def try_again(status: int) -> HTTPException:
    """Only for when nothing was written: `Idempotency-Store` frees the key for the retry."""
    return HTTPException(status, headers={"Retry-After": "1", "Idempotency-Store": "false"})


payments = APIRouter(route_class=idempotent(client, scope=user_id, required=True))


@payments.post("/payments", status_code=201)
async def pay(
    user: Annotated[str, Depends(user_id)], amount: Annotated[int, Body(embed=True, gt=0)]
) -> dict[str, int]:
    try:
        hold = await client.lock(f"account:{user}", wait=2).acquire()
    except watchlock.Busy:
        raise try_again(409) from None
    except (watchlock.Closed, watchlock.Unavailable):
        raise try_again(503) from None
    try:
        return {"balance": await debit(user, amount, hold.token)}
    finally:
        # The database has had the last word, so a loss changes nothing now.
        with contextlib.suppress(watchlock.LockLost):
            await hold.release()


async def debit(user: str, amount: int, token: int) -> int:
    values = {"id": user, "token": token}
    read = "UPDATE account SET fence = :token WHERE id = :id AND fence <= :token RETURNING balance"
    if not (rows := database.execute(read, values).fetchall()):
        raise try_again(503)
    if (balance := int(rows[0][0]) - amount) < 0:
        raise HTTPException(402)
    await asyncio.sleep(1)  # A fraud check, say, during which the lock may be lost.
    write = "UPDATE account SET balance = :balance WHERE id = :id AND fence = :token"
    if not database.execute(write, {**values, "balance": balance}).rowcount:
        raise try_again(503)
    return balance


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    """Closing waits for running payments, even those whose clients have left."""
    async with client:
        yield


app = FastAPI(lifespan=lifespan)
app.include_router(payments)
