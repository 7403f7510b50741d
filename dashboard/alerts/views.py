from urllib.parse import urlsplit

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.accounts.gate import signed_in
from dashboard.alerts import webhook
from dashboard.alerts.models import Alert, Webhook
from dashboard.pages.inputs import id_of, showing_refusal


@require_POST
def dismiss(request: HttpRequest, run_id: int) -> HttpResponse:
    alert = get_object_or_404(Alert, run=run_id, pk=id_of(request.POST.get("alert")))
    Alert.objects.filter(pk=alert.pk).update(dismissed=True)
    return redirect(alert.run)


def webhook_page(request: HttpRequest) -> HttpResponse:
    current, command = Webhook.objects.first(), request.POST.get("command")
    if command == "test" and current:
        if not webhook.post(current, "This is a test of Rankwise's alerts."):
            messages.success(request, "The test message was delivered.")
    elif command:
        with showing_refusal(request):
            url = request.POST.get("url", "").strip() if command == "save" else ""
            webhook.configure(url, request.build_absolute_uri("/"), signed_in(request))
    if command:
        return redirect("webhook")
    host = urlsplit(current.url).hostname if current and isinstance(current.url, str) else ""
    return render(request, "alerts/webhook.html", {"webhook": current, "host": host})
