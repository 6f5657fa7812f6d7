"""Headless Chromium, and the explorer as a real process."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

from tests.support.reports import require

_OFFLINE = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
_ONLY_LOOPBACK = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    require(binary and driver, "Chromium or its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    as_root = ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in ("headless", *_OFFLINE.split(), *as_root, "window-size=1300,900", _ONLY_LOOPBACK):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(30)
        yield browser


@contextmanager
def explorer(project):
    """Yields its address."""
    server = project.spawn("view", "--port", 0)
    try:
        yield server.stdout.readline().strip()
    finally:
        server.kill()
        server.communicate()
