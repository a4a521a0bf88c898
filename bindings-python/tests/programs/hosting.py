"""Hosts an example as Mangum or a test client does, with a start-up and a shutdown each time."""

import asyncio
import importlib
import sys

import watchlock


def start_and_stop(name, example):
    module = importlib.import_module(example)

    async def report():
        try:
            async with module.client.lock(name):
                print("open")
        except watchlock.Closed:
            print("closed")

    async def invoke():
        events, replies = asyncio.Queue(), asyncio.Queue()
        host = asyncio.create_task(module.app({"type": "lifespan"}, events.get, replies.put))
        for event in ("startup", "shutdown"):
            events.put_nowait({"type": f"lifespan.{event}"})
            assert await replies.get() == {"type": f"lifespan.{event}.complete"}
            await report()
        await host

    for _ in range(3):
        asyncio.run(invoke())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
