"""Putting the key around the function that handles a request, and inside all of its checks."""

import functools
from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.http import HttpRequest
from django.views import View

from .._errors import InvalidArgument
from .._http.policy import Policy
from .requests import plain
from .serving import aserve, serve

Handler = Callable[..., Any]


def decorate_function(policy: Policy[Any], view: Handler) -> Handler:
    _refuse_checks_inside(view)
    return _behind_key(policy, view)


def decorate_class(policy: Policy[Any], view: Any) -> Any:
    """The handler is looked up for each request, as a viewset binds its actions only then."""
    if not issubclass(view, View):
        raise InvalidArgument(f"the decorated class ({view!r}) must be a view")
    for name in view.http_method_names:
        if hasattr(view, name) and policy.covers(name.upper()):
            _refuse_checks_inside(getattr(view, name))
    inner = view.dispatch

    @functools.wraps(inner)
    def dispatch(self: Any, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        name = request.method.lower()
        handler = getattr(self, name, None) if name in self.http_method_names else None
        if handler is not None and policy.covers(request.method):
            setattr(self, name, decorate_function(policy, handler))
        return inner(self, request, *args, **kwargs)

    view.dispatch = dispatch
    return view


def _behind_key(policy: Policy[Any], view: Handler) -> Handler:
    def call(*args: Any, **kwargs: Any) -> Any:
        return serve(policy, _request_among(args), functools.partial(view, *args, **kwargs))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await aserve(policy, _request_among(args), functools.partial(view, *args, **kwargs))

    return functools.update_wrapper(acall if iscoroutinefunction(view) else call, view)


def _request_among(arguments: tuple[Any, ...]) -> Any:
    """It is the first argument of a function, and the second of a method."""
    for argument in arguments[:2]:
        if isinstance(plain(argument), HttpRequest):
            return argument
    raise InvalidArgument("idempotent_view must decorate a view, which is given a request")


def _refuse_checks_inside(view: Handler) -> None:
    """A replay would skip those checks, and their refusals would be stored."""
    name = getattr(view, "__qualname__", repr(view))
    if hasattr(view, "view_class") or hasattr(view, "cls") or name.endswith(".dispatch"):
        raise InvalidArgument(
            f"idempotent_view would come before the checks of {name}; put it on the class, on the "
            "method that handles the request, or below @api_view"
        )
    # Django's `login_required`, `permission_required` and `user_passes_test` leave this mark.
    if hasattr(view, "login_url"):
        raise InvalidArgument(
            f"idempotent_view would come before the check of the user on {name}; put it on that "
            "function, below its other decorators"
        )
