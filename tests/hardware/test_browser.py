"""The pages in a real Chromium, driven over its DevTools pipe."""

import base64
import json
import os
import shutil
import subprocess
import time

import pytest
from support.pages import AWKWARD, behind_linux

from hyperlag.cli.report.simulation import write_simulation_page
from hyperlag.model.simulation.run import simulate

pytestmark = pytest.mark.hardware

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)


class Browser:
    def __init__(self, process):
        self.process, self.calls, self.session, self.requests = process, 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Network.enable")

    def call(self, method, **parameters):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self._receive()).get("id") != self.calls:
            if reply.get("method") == "Network.requestWillBeSent":
                self.requests.append(reply["params"]["request"]["url"])
        return reply["result"]

    def _receive(self):
        message = b""
        while not message.endswith(b"\0"):
            waiting = self.process.stdout.peek()
            assert waiting, "Chromium ended"
            message += self.process.stdout.read(waiting.find(b"\0") + 1 or len(waiting))
        return json.loads(message[:-1])

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def open(self, address, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.requests.clear()
        self.call("Page.navigate", url=address)
        while not self.value("location != 'about:blank' && document.readyState == 'complete'"):
            time.sleep(0.05)


@pytest.fixture
def browser(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium: bash tests/hardware/setup.sh"
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    # Chromium reads commands from descriptor 3 and answers on 4.
    launch = ["sh", "-c", 'exec timeout 600 "$@" 3<&0 4>&1 >/dev/null 2>&1', "-", chromium, *flags]
    with subprocess.Popen(launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


def check_page(browser, path, pictures):
    for width in (420, 1280):
        browser.open(path.as_uri(), width)
        assert browser.value("document.documentElement.scrollWidth") <= width
    assert browser.value("[...document.images].filter(i => i.naturalWidth).length") >= pictures
    assert browser.value("[...document.images].every(i => i.naturalWidth && i.alt)")
    assert browser.value("document.scripts.length") == 0
    targets = "[...document.links].every(a => document.getElementById(a.hash.slice(1)))"
    assert browser.value(targets)
    assert {url for url in browser.requests if not url.startswith("data:")} == {path.as_uri()}
    assert base64.b64decode(browser.call("Page.printToPDF")["data"]).startswith(b"%PDF")


def test_the_demo_report_opens_with_every_verdict_on_one_screen(browser, cli, tmp_path):
    assert cli("demo", "-o", tmp_path).status == 0
    check_page(browser, tmp_path / "report.html", pictures=10)
    assert browser.value("document.querySelectorAll('#verdicts .badge').length") == 7
    assert browser.value("verdicts.getBoundingClientRect().bottom") <= 900


def test_the_simulation_page_shows_a_name_as_written(browser, tmp_path):
    scenario = behind_linux(AWKWARD)
    write_simulation_page(scenario, simulate(scenario), tmp_path / "page.html")
    check_page(browser, tmp_path / "page.html", pictures=3)
    assert f"control.{AWKWARD}" in browser.value("why.innerText")
