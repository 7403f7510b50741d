"""Finds a Chromium for Playwright. Run as a module, it installs one when there is none."""

import os
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
MISSING = "No Chromium was found or could be installed. Install one, or set RANKWISE_CHROMIUM to its path."


def find_chromium() -> str | None:
    if chosen := os.environ.get("RANKWISE_CHROMIUM"):
        return chosen
    if on_path := next(filter(_starts, map(shutil.which, NAMES)), None):
        return on_path
    with sync_playwright() as playwright:
        downloaded = playwright.chromium.executable_path
    return downloaded if _starts(downloaded) else None


def install_chromium() -> None:
    playwright = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        _run(["apt-get", "update", "-qq"])
        _run(["apt-get", "install", "-qq", "-y", "--no-install-recommends", "chromium", "fonts-dejavu-core"])
        playwright.append("--with-deps")
    if not find_chromium():
        _run(playwright)


def _starts(program: str | None) -> bool:
    """Ubuntu's package is a stub for a snap, and a download may lack the system's libraries."""
    if not program or not shutil.which(program):
        return False
    return subprocess.run([program, "--version"], capture_output=True, check=False).returncode == 0


def _run(command: list[str]) -> None:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)


if __name__ == "__main__" and not find_chromium():
    print("Installing Chromium for the browser test.", file=sys.stderr)
    install_chromium()
