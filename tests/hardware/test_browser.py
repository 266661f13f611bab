"""The pages in a real Chromium, driven over its DevTools pipe."""

import base64
import json
import os
import shutil
import subprocess
import time

import pytest
from support.pages import AWKWARD

pytestmark = pytest.mark.hardware

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
PAPER = 680
"""The width of A4 within the page's margins, in CSS pixels."""
# Whatever reaches past the page, is clipped by its own box, or spills out of a cell.
CUT_OFF = """[...document.querySelectorAll('body *')].filter(element => {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element);
    const holds = style.overflowX != 'visible' || element.matches('td, th, dd, pre, .vm');
    return box.width && (box.left < 0 || box.right > document.documentElement.clientWidth + 0.5
        || (holds && element.scrollWidth > element.clientWidth + 1));
}).slice(0, 3).map(element => element.outerHTML.slice(0, 200))"""
LONG = "a_name_that_nobody_can_break_" * 2
RIG = f"""
duration = "400ms"
platform = {{ profile = "ultrazed-xen", cores = 4 }}
interrupts.{LONG} = {{ vm = "control", period = "2ms", deadline = "1ms" }}
vms.{LONG}.tasks.{LONG} = {{ period = "10ms", cost = "1ms" }}

[chains.{LONG}]
tasks = ["control.loop", "{LONG}.{LONG}"]
communication = "let"
max_age = "1s"

[vms.control.tasks]
'{AWKWARD}' = {{ period = "10ms", cost = "3ms", deadline = "2ms", priority = 1 }}

[vms.control.tasks.loop]
period = "10ms"
cost = {{ distribution = "lognormal", mean = "1ms", std = "300us" }}
deadline = "4ms"
max_miss_probability = 1e-9
priority = 2
"""
VARIANTS = ("--variant", f"{LONG}:", "--variant", "<b>ideal</b>:platform.profile=ideal")
METRICS = [f"--metric={name}" for name in ("miss_ratio", "mean", "p50", "p99", "max", "bound")]
PAGES = {
    "simulate": ("--report",),
    "check": ("--time=10", "--report"),
    "compare": (*VARIANTS, "--time=5", "--report"),
    "sweep": (*VARIANTS, "--vary=seed=1,2", "--method=both", *METRICS, "-o"),
}


class Browser:
    def __init__(self, process):
        self.process, self.calls, self.session, self.requests = process, 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.errors = []
        for domain in ("Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self._receive()).get("id") != self.calls:
            if reply.get("method") == "Network.requestWillBeSent":
                self.requests.append(reply["params"]["request"]["url"])
            if reply.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.errors.append(reply["params"])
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

    def open(self, address, width=1200, media=""):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setEmulatedMedia", media=media)
        self.value("window.former = true")
        self.requests.clear()
        self.errors.clear()
        self.call("Page.navigate", url=address)
        while not self.value("!window.former && document.readyState == 'complete'"):
            time.sleep(0.05)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium: bash tests/hardware/setup.sh"
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    # Chromium reads commands from descriptor 3 and answers on 4.
    launch = ["sh", "-c", 'exec timeout 1800 "$@" 3<&0 4>&1 >/dev/null 2>&1', "-", chromium, *flags]
    with subprocess.Popen(launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


def faults(browser, path, width, media=""):
    browser.open(path.as_uri(), width, media)
    browser.value("document.querySelectorAll('details').forEach(each => each.open = true)")
    fetched = {url for url in browser.requests if not url.startswith("data:")} - {path.as_uri()}
    return [*browser.value(CUT_OFF), *browser.errors, *fetched]


def check_page(browser, path):
    for view in ((400,), (1000,), (PAPER, "print"), (1200,)):
        assert faults(browser, path, *view) == [], view
    assert browser.value("document.images.length")
    assert browser.value("[...document.images].every(i => i.naturalWidth && i.alt)")
    assert browser.value("document.scripts.length") == 0
    targets = "[...document.links].every(a => document.getElementById(a.hash.slice(1)))"
    assert browser.value(targets)
    assert base64.b64decode(browser.call("Page.printToPDF")["data"]).startswith(b"%PDF")


@pytest.mark.parametrize(
    "body",
    [
        "<p style='width: 500px'>wide</p>",
        "<div style='overflow-x: auto'><nobr>" + "scrolled " * 40,
        "<script>undefined.name</script>",
        "<img src='absent.png'>",
    ],
    ids=["wide", "scrolled", "script error", "request"],
)
def test_each_kind_of_fault_is_noticed(browser, tmp_path, body):
    (tmp_path / "page.html").write_text(f"<!DOCTYPE html>{body}")
    assert faults(browser, tmp_path / "page.html", 400)


def test_the_validation_report(browser, cli, tmp_path):
    assert cli("demo", "-o", tmp_path).status == 0
    check_page(browser, tmp_path / "report.html")


@pytest.mark.parametrize("command", PAGES)
def test_a_page_fits_and_shows_names_as_written(browser, cli, tmp_path, command):
    (tmp_path / "rig.toml").write_text(RIG)
    page = tmp_path / "page.html"
    outcome = cli(command, tmp_path / "rig.toml", *PAGES[command], page)
    assert outcome.status == (command == "check"), outcome.err
    check_page(browser, page)
    assert f"control.{AWKWARD}" in browser.value("document.body.innerText")


def test_a_worst_job_opens_on_a_click_and_is_always_printed(browser, cli, tmp_path):
    page, chart = tmp_path / "page.html", "[...document.querySelectorAll('.job .chart')].at(-1)"
    cli("check", "fixed-priority", "--time=5", "--report", page)
    browser.open(page.as_uri())
    assert not browser.value(f"{chart}.checkVisibility()")
    browser.value(f"{chart}.parentNode.querySelector('summary').click()")
    assert browser.value(f"{chart}.checkVisibility()")
    browser.open(page.as_uri(), PAPER, "print")
    assert browser.value(f"{chart}.checkVisibility()")
