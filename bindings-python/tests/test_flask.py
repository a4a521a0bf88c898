"""Flask's view decorator, among hooks that check the caller, read the body and commit."""

import functools
import io
import uuid

import pytest
from flask import Flask, abort, g, request, stream_with_context
from flask.views import MethodView
from flask_cors import CORS

from watchlock.flask import idempotent


@pytest.fixture
def app():
    return Flask("shop")


@pytest.fixture
def keyed(client, name):
    return lambda **options: idempotent(client, scope=lambda _: name, **options)


@pytest.fixture
def post(app):
    def post(path="/", headers=(), **options):
        headers = {"Idempotency-Key": "k", "Origin": "https://shop.example", **dict(headers)}
        return app.test_client().post(path, headers=headers, buffered=True, **options)

    return post


def receipt():
    return {"receipt": uuid.uuid4().hex}, 201


def test_replays_and_refusals_pass_the_hooks_and_the_checks(app, post, client, name):
    CORS(app)

    @app.before_request
    def authenticate():
        g.user = name

    @app.after_request
    def envelop(response):
        response.data = b"[%b]" % response.data
        return response

    def payers_only(view):
        return functools.wraps(view)(lambda: view() if "Role" in request.headers else abort(403))

    app.post("/")(payers_only(idempotent(client, scope=lambda _: g.user)(receipt)))
    payer = {"Role": "payer"}
    replies = [post(), post(headers=payer), post(headers=payer), post(), post("/?other", payer)]
    assert [reply.status_code for reply in replies] == [403, 201, 201, 403, 422]
    assert replies[1].data == replies[2].data
    assert all("Access-Control-Allow-Origin" in reply.headers for reply in replies)


@pytest.mark.parametrize("hook", ["after_request", "teardown_request", "teardown_appcontext"])
@pytest.mark.parametrize("is_propagated", [False, True])
def test_a_failed_commit_in_a_hook_is_an_unknown_outcome(
    app, post, keyed, unknown, hook, is_propagated
):
    app.config["PROPAGATE_EXCEPTIONS"], rows = is_propagated, []

    @getattr(app, hook)
    def commit(response):
        if rows:
            raise OSError(rows.pop())
        return response

    app.post("/")(keyed()(lambda: rows.append("payment") or receipt()))
    if is_propagated or hook != "after_request":
        with pytest.raises(OSError, match="payment"):
            post()
    else:
        assert post().status_code == 500
    assert (post().status_code, len(unknown())) == (500, 1)


def test_a_hook_that_answers_for_its_failed_commit_is_believed(app, post, keyed, unknown):
    rows = []
    app.after_request(lambda it: app.make_response((rows.pop(), 409)) if rows else it)
    app.post("/")(keyed()(lambda: rows.append("conflict") or receipt()))
    assert ([post().status_code for _ in range(2)], len(unknown())) == ([409, 409], 1)


def test_a_body_that_a_hook_has_parsed_is_compared_and_left_to_the_view(app, post, keyed):
    @app.before_request
    def check_csrf():
        request.form.get("token") or request.get_json(silent=True)

    @app.post("/")
    @keyed()
    def pay():
        scans = [scan.read().decode() for scan in request.files.values()]
        return [dict(request.form) or request.json, *scans, uuid.uuid4().hex]

    def upload(content):
        return {"data": {"note": "May", "scan": (io.BytesIO(content.encode()), 'a "b".pdf')}}

    kinds = {
        "form": (lambda text: {"data": {"note": text}}, [{"note": "a"}]),
        "json": (lambda text: {"json": {"note": text}}, [{"note": "a"}]),
        "upload": (upload, [{"note": "May"}, "a"]),
    }
    for key, (body, seen) in kinds.items():
        first, retry, other = (post(headers={"Idempotency-Key": key}, **body(it)) for it in "aab")
        assert (first.json[:-1], retry.json, other.status_code) == (seen, first.json, 422), key


def test_a_view_may_read_the_stream_but_a_hook_must_not(app, post, keyed):
    app.testing = True
    app.before_request(lambda: request.stream.read() and None if request.args else None)
    app.post("/")(keyed()(lambda: request.stream.read()))
    assert post(data=b"scan").data == b"scan"
    with pytest.raises(ValueError, match="read before"):
        post("/?early", data=b"scan")


def test_classes_async_views_and_streams_that_use_the_context(app, post, keyed):
    class Payments(MethodView):
        decorators = (keyed(),)

        @keyed(required=True)
        async def post(self):
            return receipt()

    def export():
        return stream_with_context(part for part in (request.path, uuid.uuid4().hex))

    app.add_url_rule("/class", view_func=Payments.as_view("class"))
    app.post("/export")(keyed()(export))
    for path in ("/class", "/export"):
        first, retry = (post(path, {"Idempotency-Key": path}) for _ in range(2))
        assert first.status_code < 300 and retry.data == first.data, path


def test_recover_gives_what_the_view_would(app, post, keyed, unknown):
    async def look_up(hold, request):
        return {"amount": request.json["amount"], "attempt": hold.attempt}, 201

    app.post("/")(keyed(recover=look_up)(lambda: abort(404)))
    assert (post(json={"amount": 10}).status_code, len(unknown())) == (404, 1)
    for _ in range(2):
        retry = post(json={"amount": 10})
        assert (retry.status_code, retry.json) == (201, {"amount": 10, "attempt": 2})
