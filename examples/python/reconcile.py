"""Settles the payments whose outcome is unknown, for the customers who do not retry."""

import asyncio
import logging

import payments
from payments import app, book, client, lifespan
from watchlock.http import resolve_request


async def settle(name: str, token: int) -> bool:
    """With the token, this does nothing to a record that a retry has taken over meanwhile."""
    answer = await payments.provider.get("/charges", params={"key": name})
    if answer.status_code == 404:
        return await client.forget(name, token=token)
    booked = await book(answer)
    response = (booked.status_code, {"content-type": "application/json"}, bytes(booked.body))
    scope, key = answer.json()["account"], name.split(":", 2)[2]
    return await resolve_request(client, scope, key, *response, token=token)


async def main() -> None:
    async with lifespan(app):
        while True:
            for record in (await client.list("http:*")).once:
                try:
                    if record.state != "running" and await settle(record.key, record.token):
                        print("settled", record.key, flush=True)
                except Exception:
                    logging.exception("%s is still unknown", record.key)
            await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main())
