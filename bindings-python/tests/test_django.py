"""Django's view decorator and middleware, in a project with the usual middleware and a database."""

import asyncio
import gc
import io
import os
import tempfile
import threading
import uuid
from types import SimpleNamespace

import django
import pytest
from asgi_calls import post, until
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings

FOLDER = tempfile.TemporaryDirectory()
MIDDLEWARE = [
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    f"{__name__}.authenticate",
]
DATABASE = {"ENGINE": "django.db.backends.sqlite3", "NAME": os.path.join(FOLDER.name, "shop.db")}
settings.configure(
    ALLOWED_HOSTS=["testserver"],
    DATABASES={"default": DATABASE},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=MIDDLEWARE,
    SECRET_KEY="test",
    STATIC_URL="/static/",
    USE_I18N=True,
)
django.setup()

# ruff: noqa: E402
from django.contrib.auth.decorators import permission_required
from django.contrib.auth.mixins import PermissionRequiredMixin
from django.core.handlers.asgi import ASGIHandler
from django.db import connection, transaction
from django.http import Http404, HttpResponse, JsonResponse, StreamingHttpResponse
from django.test import AsyncRequestFactory, Client, RequestFactory, TestCase, override_settings
from django.urls import path
from django.utils import translation
from django.utils.decorators import async_only_middleware, method_decorator
from django.utils.deprecation import MiddlewareMixin
from django.views import View
from django.views.decorators.csrf import csrf_exempt
from rest_framework import authentication, exceptions, permissions, throttling, viewsets
from rest_framework.decorators import (
    api_view,
    authentication_classes,
    permission_classes,
    throttle_classes,
)
from rest_framework.response import Response
from rest_framework.test import APIRequestFactory
from rest_framework.views import APIView

import watchlock
from watchlock.django import idempotent, idempotent_view

WHITENOISE = "whitenoise.middleware.WhiteNoiseMiddleware"
either_client = pytest.mark.parametrize("kind", ["client", "aio_client"])


def user_of(request):
    role = request.headers.get("Role")
    checks = {"is_authenticated": True, "is_active": True}
    return SimpleNamespace(**checks, has_perms=lambda _: role == "payer")


class authenticate(MiddlewareMixin):
    def process_request(self, request):
        request.user = user_of(request)

    def process_response(self, request, response):
        response["Language"] = translation.get_language()
        return response


@pytest.fixture
def keyed(request, name):
    kind = request.getfixturevalue("kind") if "kind" in request.fixturenames else "client"
    client = request.getfixturevalue(kind)

    def keyed(adapter=idempotent_view, **options):
        return adapter(client, **{"scope": lambda _: name, **options})

    return keyed


@pytest.fixture
def route(monkeypatch):
    """Serves a view at `/pay/`, with further middleware or under `ATOMIC_REQUESTS`."""
    overrides = []

    def route(view, middleware=MIDDLEWARE, is_atomic=False):
        monkeypatch.setitem(DATABASE, "ATOMIC_REQUESTS", is_atomic)
        overrides.append(
            override_settings(ROOT_URLCONF=(path("pay/", view),), MIDDLEWARE=middleware)
        )
        overrides[-1].enable()

    yield route
    for override in reversed(overrides):
        override.disable()


@pytest.fixture
def payments():
    """Counts the rows of a table whose constraint is checked only by the commit."""
    execute("CREATE TABLE account (id PRIMARY KEY)")
    execute("INSERT INTO account VALUES ('ada')")
    execute("CREATE TABLE payment (account REFERENCES account DEFERRABLE INITIALLY DEFERRED)")
    yield lambda: execute("SELECT count(*) FROM payment")[0][0]
    execute("DROP TABLE payment")
    execute("DROP TABLE account")


def execute(*statement):
    with connection.cursor() as cursor:
        return cursor.execute(*statement).fetchall()


def book(account="ada"):
    execute("INSERT INTO payment VALUES (%s)", [account])
    return {"receipt": uuid.uuid4().hex}


def send(data=None, *, to="/pay/", checks_csrf=False, key="k", **headers):
    """A dict goes as an upload, and a list as JSON."""
    browser = Client(checks_csrf, raise_request_exception=False)
    browser.cookies["csrftoken"] = "t" * 32
    kind = {"content_type": "application/json"} if isinstance(data, list) else {}
    return browser.post(to, data, headers={"Idempotency-Key": key, **headers}, **kind)


def receipt(*_):
    return JsonResponse({"receipt": uuid.uuid4().hex}, status=201)


def django_views(keyed):
    payers_only = permission_required("shop.pay", raise_exception=True)

    class Checked(PermissionRequiredMixin, View):
        permission_required = "shop.pay"

    @keyed
    class OnClass(Checked):
        post = receipt

    class OnMethod(Checked):
        @keyed
        def post(self, request):
            return receipt()

    @method_decorator(keyed, name="post")
    class ThroughMethodDecorator(Checked):
        post = receipt

    @keyed
    class Async(View):
        async def post(self, request):
            return receipt()

    classes = [each.as_view() for each in (OnClass, OnMethod, ThroughMethodDecorator)]
    return [payers_only(keyed(receipt)), *classes, payers_only(async_to_sync(Async.as_view()))]


@either_client
def test_a_replay_passes_permissions_and_csrf_and_their_refusals_leave_the_key(route, keyed, kind):
    for n, view in enumerate(django_views(keyed())):
        route(view)
        checked = {"checks_csrf": True, "key": f"k{n}"}
        token = {"csrfmiddlewaretoken": "t" * 32}
        tries = [({}, "payer"), (token, "guest"), (token, "payer")] * 2
        replies = [send(form, Role=role, **checked) for form, role in tries]
        assert [reply.status_code for reply in replies] == [403, 403, 201] * 2, n
        assert replies[2].content == replies[5].content, n


class Roles(authentication.BaseAuthentication):
    def authenticate(self, request):
        return (user_of(request), None) if "Role" in request.headers else None


class IsPayer(permissions.BasePermission):
    def has_permission(self, request, view):
        return request.data and request.user.has_perms(["shop.pay"])


class Throttle(throttling.BaseThrottle):
    def allow_request(self, request, view):
        return "Hurry" not in request.headers


def rest_views(keyed):
    def pay(request):
        return Response({"receipt": uuid.uuid4().hex, "sent": request.data}, status=201)

    class Checked:
        authentication_classes, permission_classes = [Roles], [IsPayer]
        throttle_classes = (Throttle,)

    @keyed
    class OnClass(Checked, APIView):
        def post(self, request):
            return pay(request)

    @keyed
    class OnViewSet(Checked, viewsets.ViewSet):
        def create(self, request):
            return pay(request)

    class OnActions(Checked, viewsets.ViewSet):
        @keyed
        def create(self, request):
            return self.update(request)

        @keyed
        def update(self, request):
            return pay(request)

    function = throttle_classes([Throttle])(keyed(pay))
    function = authentication_classes([Roles])(permission_classes([IsPayer])(function))
    actions = [each.as_view({"post": "create"}) for each in (OnViewSet, OnActions)]
    return [api_view(["POST"])(function), OnClass.as_view(), *actions]


def test_rest_framework_checks_come_before_the_key(route, keyed, name):
    def scope(request):
        return request.successful_authenticator and name

    for n, view in enumerate(rest_views(keyed(scope=scope))):
        route(view)
        tries = [{}, {"Role": "guest"}, {"Role": "payer", "Hurry": "yes"}, {"Role": "payer"}] * 2
        replies = [send([10], key=f"k{n}", **headers) for headers in tries]
        assert [reply.status_code for reply in replies] == [403, 403, 429, 201] * 2, n
        assert replies[3].json() == replies[7].json() and replies[7].json()["sent"] == [10], n
        assert send([20], key=f"k{n}", Role="payer").status_code == 422


def test_a_key_outside_the_checks_is_refused(keyed):
    function, whole = rest_views(lambda view: view)[:2]
    for view in (function, whole, APIView.dispatch, permission_required("shop.pay")(receipt)):
        with pytest.raises(watchlock.InvalidArgument, match="would come before"):
            keyed()(view)


def test_the_scope_has_no_default(client):
    """User 1 of one tenant's database would get the response of user 1 of another."""
    for adapter in (idempotent, idempotent_view):
        with pytest.raises(TypeError, match="scope"):
            adapter(client)


@either_client
def test_the_scope_may_be_a_primary_key_and_use_the_database(route, keyed, kind):
    async def asynchronous(request):
        return await sync_to_async(plain)(request)

    def plain(request):
        return execute("SELECT %s", [request.headers.get("User") and user])[0][0]

    async def view(request):
        return receipt()

    user = uuid.uuid4().int % 2**60
    route(keyed(scope=plain)(view))
    first, nobody = send(User="yes"), send()
    route(keyed(scope=asynchronous)(receipt))
    assert (send(User="yes").content, nobody.status_code) == (first.content, 403)


def test_an_upload_that_the_csrf_check_has_parsed_is_compared_and_left_to_the_view(route, keyed):
    def upload(content):
        (scan := io.BytesIO(content)).name = "scan.pdf"
        return send({"csrfmiddlewaretoken": "t" * 32, "scan": scan}, checks_csrf=True)

    route(keyed()(lambda request: HttpResponse(request.FILES["scan"].read() + receipt().content)))
    first, retry, other = upload(b"one"), upload(b"one"), upload(b"two")
    assert (first.content[:3], retry.content, other.status_code) == (b"one", first.content, 422)


def test_a_body_that_is_gone_needs_a_fingerprint(keyed):
    request = RequestFactory().post("/", {"amount": 10}, headers={"Idempotency-Key": "k"})
    request.read()
    with pytest.raises(watchlock.InvalidArgument, match="read before"):
        keyed()(receipt)(request)
    assert keyed(fingerprint=lambda *_: "ten")(receipt)(request).status_code == 201


def booking_view(keyed, flavour, work):
    if flavour == "rest":
        return api_view(["POST"])(keyed(lambda _: Response(work(), status=201)))
    return csrf_exempt(keyed(lambda _: JsonResponse(work(), status=201)))


either_flavour = pytest.mark.parametrize("flavour", ["django", "rest"])


@either_flavour
@either_client
def test_under_atomic_requests_a_response_is_stored_after_the_commit(
    route, keyed, payments, unknown, flavour, kind
):
    def booked_quietly_in_vain():
        receipt = book()
        transaction.set_rollback(True)
        return receipt

    route(booking_view(keyed(), flavour, book), is_atomic=True)
    first, retry = send(), send()
    assert (first.status_code, retry.content, payments()) == (201, first.content, 1)
    route(booking_view(keyed(), flavour, lambda: book("nobody")), is_atomic=True)
    assert [send(key="failed").status_code for _ in range(2)] == [500, 500]
    route(booking_view(keyed(), flavour, booked_quietly_in_vain), is_atomic=True)
    assert [send(key="rolled-back").status_code for _ in range(2)] == [201, 500]
    assert (payments(), len(unknown())) == (1, 2)


@either_flavour
def test_a_rollback_further_out_is_an_unknown_outcome(route, keyed, payments, flavour):
    view = booking_view(keyed(), flavour, book)

    @transaction.atomic
    def dry_run(request):
        response = view(request)
        transaction.set_rollback(True)
        return response

    route(dry_run)
    assert ([send().status_code for _ in range(2)], payments()) == ([201, 500], 0)


@either_flavour
@pytest.mark.parametrize("by", ["view", "decorator"])
@pytest.mark.parametrize("word", ["header", "store"])
def test_a_response_that_frees_its_key_does_so_after_a_rollback(
    route, keyed, payments, unknown, flavour, by, word
):
    @keyed(**{"store": lambda *_: False} if word == "store" else {})
    def quote(_):
        headers = {"Idempotency-Store": "false"} if word == "header" else {}
        response = (Response if flavour == "rest" else JsonResponse)(book(), headers=headers)
        transaction.set_rollback(by == "view")
        return response

    view = api_view(["POST"])(quote) if flavour == "rest" else quote

    def dry_run(request):
        response = view(request)
        transaction.set_rollback(True)
        return response

    route(dry_run, is_atomic=True)
    first, retry = send(), send()
    assert (first.status_code, retry.status_code, payments(), len(unknown())) == (200, 200, 0, 0)
    assert first.content != retry.content


@pytest.mark.parametrize(
    ("flavour", "error", "status"),
    [
        ("django", Http404(), 404),
        ("django", OSError(), 500),
        ("rest", exceptions.Throttled(7), 429),
        ("rest", OSError(), 500),
    ],
)
def test_an_error_after_the_charge_is_rolled_back_and_replayed(
    route, keyed, payments, unknown, flavour, error, status
):
    runs = []

    def work():
        runs.append(book())
        raise error

    route(booking_view(keyed(), flavour, work), is_atomic=True)
    assert [send().status_code for _ in range(2)] == [status] * 2
    assert (len(runs), payments(), len(unknown())) == (1, 0, 1)


@either_flavour
def test_a_test_case_and_a_request_factory_get_replays(route, keyed, payments, flavour):
    route(view := booking_view(keyed(), flavour, book), is_atomic=True)
    atomics = type("Case", (TestCase,), {"databases": {"default"}})._enter_atomics()
    try:
        first, retry = send(), send()
        request = APIRequestFactory().post("/", headers={"Idempotency-Key": "direct"})
        assert [view(request).status_code for _ in range(2)] == [201, 201]
        assert (retry.content, payments()) == (first.content, 2)
    finally:
        TestCase._rollback_atomics(atomics)


@either_flavour
@either_client
def test_recover_gives_what_the_view_would_and_its_error_writes_nothing(
    route, keyed, payments, flavour, kind
):
    is_known = []

    def look_up(hold, request):
        receipt = book()
        assert is_known
        return (Response if flavour == "rest" else JsonResponse)(receipt, status=201)

    route(booking_view(keyed(recover=look_up), flavour, lambda: book("nobody")), is_atomic=True)
    assert ([send().status_code for _ in range(2)], payments()) == ([500, 500], 0)
    is_known.append(True)
    healed, retry = send(), send()
    assert (healed.status_code, retry.content, payments()) == (201, healed.content, 1)


def leave_and_retry(app, has_come, has_left):
    """Disconnects once `has_come` is set, then sets `has_left`. Gives that call and its retry."""

    async def main():
        first = post(app, "/pay/")
        await until(has_come.is_set)
        first.disconnect()
        await asyncio.sleep(0.02)
        has_left.set()
        return await first, await post(app, "/pay/")

    return asyncio.run(main())


@either_client
@pytest.mark.parametrize("flavour", ["async", "django", "rest", "stream"])
@pytest.mark.parametrize("adapter", ["view", "middleware", "middleware above"])
@pytest.mark.parametrize("others", [[], [WHITENOISE]], ids=["alone", "whitenoise"])
def test_under_asgi_a_disconnect_cuts_no_payment_short(
    route, keyed, payments, monkeypatch, kind, flavour, adapter, others
):
    is_charged, has_left = threading.Event(), threading.Event()

    async def charge():
        is_charged.set()
        await until(has_left.is_set)

    async def pay(_):
        await charge()
        return JsonResponse(await sync_to_async(book)(), status=201)

    async def stream(_):
        async def parts():
            yield (await sync_to_async(book)())["receipt"]

        await charge()
        return StreamingHttpResponse(parts(), status=201)

    decorate = keyed() if adapter == "view" else lambda view: view
    if flavour in ("async", "stream"):
        view = csrf_exempt(decorate(pay if flavour == "async" else stream))
    else:
        view = booking_view(decorate, flavour, lambda: async_to_sync(charge)() or book())
    monkeypatch.setitem(globals(), "idempotency", keyed(idempotent))
    ours = [] if adapter == "view" else [f"{__name__}.idempotency"]
    stack = [*ours, *others] if adapter == "middleware above" else [*others, *ours]
    route(view, stack, is_atomic=flavour in ("django", "rest"))

    first, retry = leave_and_retry(ASGIHandler(), is_charged, has_left)
    assert (first.error, retry.status, retry.is_replay, payments()) == (None, 201, True, 1)


@either_client
@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("source", ["async", "blocking"])
@pytest.mark.parametrize("moment", ["middleware", "head", "body"])
@pytest.mark.parametrize("others", [[], [WHITENOISE]], ids=["alone", "whitenoise"])
def test_a_stream_is_stored_whenever_its_client_leaves(
    route, keyed, payments, monkeypatch, kind, source, moment, others
):
    has_come, has_left = threading.Event(), threading.Event()

    async def pause(at):
        if at == moment:
            has_come.set()
            await until(has_left.is_set)

    async def aparts():
        yield "receipt "
        await pause("body")
        yield (await sync_to_async(book)())["receipt"]

    def parts():
        yield "receipt "
        if moment == "body":
            has_come.set()
            has_left.wait(30)
        yield book()["receipt"]

    async def view(_):
        return StreamingHttpResponse(aparts() if source == "async" else parts(), status=201)

    @async_only_middleware
    def slow(get_response):
        async def call(request):
            response = await get_response(request)
            await pause("middleware")
            return response

        return call

    async def app(scope, receive, send):
        async def send_slowly(message):
            await pause("head")
            await send(message)

        await ASGIHandler()(scope, receive, send_slowly)

    monkeypatch.setitem(globals(), "slow", slow)
    route(keyed()(view), [f"{__name__}.slow", *others])

    first, retry = leave_and_retry(app, has_come, has_left)
    assert (first.error, retry.status, retry.is_replay, payments()) == (None, 201, True, 1)
    assert len(retry.body) == len("receipt ") + 32


def test_a_stream_that_is_closed_unread_on_the_loop_has_an_unknown_outcome(keyed):
    async def parts():
        yield "receipt"

    @keyed(wait=30)
    async def view(_):
        return StreamingHttpResponse(parts())

    async def main():
        factory, headers = AsyncRequestFactory(), {"Idempotency-Key": "k"}
        (await view(factory.post("/", headers=headers))).close()
        return await view(factory.post("/", headers=headers))

    assert b"outcome-unknown" in asyncio.run(main()).content


def test_a_response_that_a_disconnect_keeps_from_being_rendered_is_stored(route, keyed, payments):
    """The client leaves during REST framework's checks, before there is anything to protect."""
    is_checking, has_left = threading.Event(), threading.Event()

    class Slow(permissions.BasePermission):
        def has_permission(self, request, view):
            assert request.body == b""
            is_checking.set()
            return has_left.wait(30)

    view = permission_classes([Slow])(keyed()(lambda _: Response(book(), status=201)))
    route(api_view(["POST"])(view), [], is_atomic=True)

    first, retry = leave_and_retry(ASGIHandler(), is_checking, has_left)
    assert (first.sent, retry.status, retry.is_replay, payments()) == ([], 201, True, 1)


def test_under_asgi_middleware_sees_what_the_view_has_set(route, keyed):
    route(csrf_exempt(keyed()(lambda _: translation.activate("fr") or receipt())))

    async def main():
        return await post(ASGIHandler(), "/pay/")

    assert asyncio.run(main()).headers["language"] == "fr"


def test_a_client_that_follows_append_slash_reaches_the_view(route, keyed, monkeypatch):
    monkeypatch.setitem(globals(), "idempotency", keyed(idempotent))
    route(keyed(required=True)(receipt), [*MIDDLEWARE, f"{__name__}.idempotency"])
    replies = [send([10], to=to) for to in ("/pay", "/pay/") * 2]
    assert [reply.status_code for reply in replies] == [301, 201] * 2
    assert replies[1].content == replies[3].content


def test_a_stream_that_is_dropped_unread_does_not_stay_in_progress(keyed):
    def request():
        return RequestFactory().post("/", headers={"Idempotency-Key": "k"})

    middleware = keyed(idempotent, wait=30)(lambda _: StreamingHttpResponse("ab"))
    middleware(request())
    gc.collect()
    assert b"outcome-unknown" in middleware(request()).content
