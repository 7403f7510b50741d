from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from dashboard.accounts import access
from dashboard.accounts.forms import SignInForm
from dashboard.accounts.gate import signed_in
from dashboard.accounts.models import User

BROWSER_COOKIE = "rankwise_browser"
CAME_BY_LINK = "came_by_link"


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"
    form_class = SignInForm

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        status = 429 if form.has_error("__all__", "throttled") else 200
        return self.render_to_response(self.get_context_data(form=form), status=status)


@never_cache
@require_safe
def open_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Only a client that brings a cookie back through a redirect uses the link up. Link previews keep no cookies."""
    if not access.open_link(secret):
        if request.user.is_authenticated:
            return redirect("runs")
        return render(request, "accounts/link.html", {"used": True}, status=410)
    if request.method == "HEAD":
        return HttpResponse()
    if "Sec-Purpose" in request.headers:  # A prefetch. Refusing it makes the browser ask again on the real visit.
        return HttpResponse(status=503)
    if "continue" not in request.GET:
        response = redirect(f"{request.path}?continue")
        response.set_cookie(BROWSER_COOKIE, "1", max_age=60, path=request.path, httponly=True, samesite="Lax")
        return response
    if BROWSER_COOKIE not in request.COOKIES:
        return render(request, "accounts/link.html")
    if user := access.redeem_link(secret):
        login(request, user)
        request.session[CAME_BY_LINK] = True
        if not user.has_usable_password() and not user.is_admin:
            messages.info(request, "Set a password, so that you can sign in again.")
            return redirect("account")
    return redirect("runs")


@never_cache
def account(request: HttpRequest) -> HttpResponse:
    form = _password_form(request)(signed_in(request), request.POST or None)
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        request.session.pop(CAME_BY_LINK, None)
        messages.success(request, "Your password is set.")
        return redirect("account")
    return _account_page(request, form)


@never_cache
@require_POST
def add_token(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    return _account_page(request, _password_form(request)(user), new_token=access.create_token(user))


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    signed_in(request).token_set.filter(pk=token_id).delete()
    messages.success(request, "The token is revoked.")
    return redirect("account")


def _password_form(request: HttpRequest) -> "type[SetPasswordForm[User]] | type[PasswordChangeForm]":
    """A link is how one gets past a forgotten password, so after one the old password is not asked for."""
    knows_one = signed_in(request).has_usable_password() and not request.session.get(CAME_BY_LINK)
    return PasswordChangeForm if knows_one else SetPasswordForm


def _account_page(request: HttpRequest, form: object, new_token: str = "") -> HttpResponse:
    tokens = signed_in(request).token_set.order_by("-pk")
    return render(request, "accounts/account.html", {"form": form, "tokens": tokens, "new_token": new_token})
