"""Endpoints. Only admins see these pages, and no page ever shows a key."""

from typing import Any

from asgiref.sync import async_to_sync
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters

from dashboard.accounts.gate import signed_in
from dashboard.activity.log import record
from dashboard.encryption.fields import Unreadable
from dashboard.graders.models import Endpoint, GraderVersion
from rankwise.endpoints import MASK, Address, masked_url
from rankwise.errors import ConfigError, EndpointError
from rankwise.grading.chat_api.probe import PROBE_SECONDS, probe
from rankwise.settings import GraderConfig


class EndpointForm(forms.ModelForm):  # type: ignore[type-arg]
    key = forms.RegexField(
        r"^[!-~]*$",
        max_length=4000,
        strip=True,
        required=False,
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        help_text="Leave it empty for a server that needs none. It is stored encrypted, and never shown again.",
        error_messages={"invalid": "A key has no spaces and only plain characters."},
    )

    class Meta:
        model = Endpoint
        fields = ["name", "url"]
        error_messages = {"name": {"invalid": "A name has only letters, digits, hyphens and underscores."}}
        labels = {"url": "Address"}
        help_texts = {
            "name": "Graders name it by this.",
            "url": "As workers reach it, such as http://127.0.0.1:8000/v1",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["name"].disabled = bool(self.instance.pk)
        self._stored_url: str | Unreadable = self.instance.secret_url or self.instance.url
        if isinstance(self.instance.key, Unreadable):
            self.fields["key"].help_text = "The stored key cannot be read. Enter it again."
        elif self.instance.key:
            self.fields["key"].help_text = "A key is stored. Leave this empty to keep it. A new address drops it."

    def full_clean(self) -> None:
        super().full_clean()
        if self.errors and self.data.get("key") and "key" not in self.errors:
            self.add_error("key", "Enter the key again: no page may show it.")
        if "url" in self.errors:
            self.data = {**dict(self.data.items()), "url": masked_url(self.data.get("url", ""))}

    def clean_url(self) -> str:
        url: str = self.cleaned_data["url"]
        try:
            Address.checked(url)
        except ConfigError as error:
            raise forms.ValidationError(str(error)) from None
        if "url" not in self.changed_data and isinstance(self._stored_url, str):
            return url
        if "@" in url or "?" in url:
            raise forms.ValidationError("An address is shown on pages. Leave out ? and @, and put a secret in the key.")
        if MASK in url:
            raise forms.ValidationError(f"Enter the whole address: {MASK} stands for a part that no page may show.")
        return url

    def save(self, commit: bool = True) -> Endpoint:
        """A stored key goes only to the address that it was given for."""
        endpoint: Endpoint = self.instance
        if "url" in self.changed_data and (url := endpoint.url) != self._stored_url:
            endpoint.secret_url, endpoint.key = ("" if masked_url(url) == url else url), ""
        endpoint.url = masked_url(endpoint.url)
        endpoint.key = self.cleaned_data["key"] or endpoint.key
        super().save(commit)
        return endpoint


class ProbeForm(forms.Form):
    grader = forms.ChoiceField(
        label="Test with the settings of",
        required=False,
        help_text=(
            "Sends two turns from the web server, with the grader's tools and settings and a long file to read. "
            f"It takes up to {PROBE_SECONDS} seconds."
        ),
    )
    model = forms.CharField(
        label="Test with a model",
        max_length=500,
        required=False,
        widget=forms.TextInput(attrs={"autocomplete": "off"}),
        help_text="Left empty, it is the grader's model, or else the endpoint lists its models.",
    )

    def __init__(self, *args: Any, endpoint: Endpoint, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        latest = GraderVersion.objects.distinct("name")
        self._saved = {
            str(version): version.config
            for version in latest
            if (version.config.kind, version.config.endpoint) == ("agentic", endpoint.name)
        }
        self.fields["grader"].choices = [*((label, label) for label in self._saved), ("", "A new grader")]  # type: ignore[attr-defined]
        self.initial["grader"] = next(iter(self._saved), "")

    @property
    def config(self) -> GraderConfig:
        config = self._saved.get(self.cleaned_data["grader"], GraderConfig())
        return config.model_copy(update={"model": self.cleaned_data["model"] or config.model})


@sensitive_post_parameters("url", "key")
def endpoint_list(request: HttpRequest) -> HttpResponse:
    form = EndpointForm(request.POST or None)
    if form.is_valid():
        record(signed_in(request), "added the endpoint", form.instance.name)
        return redirect(form.save())
    return render(request, "graders/endpoints.html", {"endpoints": Endpoint.objects.all(), "form": form})


@sensitive_post_parameters("url", "key")
def endpoint(request: HttpRequest, name: str) -> HttpResponse:
    endpoint = get_object_or_404(Endpoint, name=name)
    command = request.POST.get("command")
    form = EndpointForm(request.POST if command == "save" else None, instance=endpoint)
    if command == "delete":
        endpoint.delete()
        record(signed_in(request), "deleted the endpoint", name)
        messages.success(request, f"{name} is deleted. Graders that name it cannot run until it is added again.")
        return redirect("endpoints")
    if form.is_valid():
        record(signed_in(request), "changed the endpoint", name)
        messages.success(request, f"{form.save()} is saved. Runs take it up when they next start.")
        return redirect(endpoint)
    probe_form = ProbeForm(request.POST if command == "test" else None, endpoint=endpoint)
    if probe_form.is_valid():
        _test(request, endpoint, probe_form.config)
    return render(request, "graders/endpoint.html", {"endpoint": endpoint, "form": form, "probe_form": probe_form})


def _test(request: HttpRequest, endpoint: Endpoint, config: GraderConfig) -> None:
    try:
        report = async_to_sync(probe)(endpoint.address, config)
    except (ConfigError, EndpointError) as error:
        messages.error(request, str(error))
        return
    if report.summary:
        messages.add_message(request, messages.INFO if report.warnings else messages.SUCCESS, report.summary)
    for warning in report.warnings:
        messages.warning(request, warning)
