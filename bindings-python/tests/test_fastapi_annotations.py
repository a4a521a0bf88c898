"""Since Python 3.14, an annotation may name what only a type checker has imported."""

import sys

from asgi_calls import posted

APPLICATION = """
from typing import TYPE_CHECKING

from fastapi import APIRouter, Depends, FastAPI

from watchlock.fastapi import idempotent, locked

if TYPE_CHECKING:
    from sqlite3 import Connection

    from watchlock.aio import Hold

router = APIRouter(route_class=idempotent(client, scope=lambda: name))


@router.post("/")
def pay(database: Connection = Depends(lambda: None), hold: Hold = locked(client.lock(name))):
    return hold.token


app = FastAPI()
app.include_router(router)
"""


def test_an_annotation_may_exist_only_for_a_type_checker(aio_client, name):
    postponed = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    exec(postponed + APPLICATION, module := {"client": aio_client, "name": name})
    first, retry = posted(module["app"]), posted(module["app"])
    assert (first.status, retry.json, retry.is_replay) == (200, first.json, True)
