"""The HTML report and the lab's page, in a real Chromium."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

import berth
from berth.report.drawing import draw
from tests.analysis.manifests import build_deployment, build_pod
from tests.paths import ROOT

EXAMPLES = ROOT / "examples"
HTML_INJECTION = '</script><img src=x onerror="document.title=1">'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A test fails if its page has a script error, or violates its own Content Security Policy."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def open_report(page, tmp_path):
    def open_result(result):
        (path := tmp_path / "report.html").write_text(draw(result, "html"), "utf-8")
        page.goto(path.as_uri())

    return open_result


@pytest.fixture(scope="module")
def lab_url():
    """The URL of a lab's web page. The lab exits when its child command's standard input is closed."""
    wait_script = "import os, sys; print(os.environ['BERTH_PAGE'], flush=True); sys.stdin.read()"
    files = ["-f", EXAMPLES / "fragile.yaml", "-f", EXAMPLES / "pending.yaml"]
    command = [sys.executable, "-m", "berth", "up", *files, "--", sys.executable, "-c", wait_script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


def test_the_report_fetches_nothing_and_renders_each_pod_on_its_node(page, open_report):
    requests, plan = [], berth.plan(EXAMPLES / "shop.yaml")
    page.on("request", lambda request: requests.append(request.url))
    open_report(plan)
    rendered_pods = page.locator(".node .pod").evaluate_all(
        "pods => pods.map(p => [p.title, p.closest('.node').dataset.node])"
    )
    assert dict(rendered_pods) == {placement.key: placement.node for placement in plan.placements}
    assert requests == [page.url]


def test_a_click_on_a_workload_highlights_its_pods(page, open_report):
    open_report(berth.plan(EXAMPLES / "shop.yaml"))
    page.get_by_title("StatefulSet shop/db").click()
    expect(page.locator(".node .pod:not(.dim)")).to_have_count(3)


def test_findings_come_first(page, open_report):
    open_report(berth.plan(EXAMPLES / "pending.yaml"))
    expect(page.locator("h2").first).to_have_text("Pending")


def test_names_are_escaped(page, open_report):
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": HTML_INJECTION, "labels": {"topology.kubernetes.io/zone": HTML_INJECTION}},
        "spec": {"taints": [{"key": HTML_INJECTION, "effect": "NoSchedule"}]},
        "status": {"allocatable": {"cpu": "1", "pods": "9"}},
    }
    open_report(
        berth.plan(
            cluster=[
                node,
                build_pod(HTML_INJECTION, nodeName=HTML_INJECTION),
                build_pod(f"{HTML_INJECTION}2", namespace=HTML_INJECTION),
            ]
        )
    )
    expect(page.locator(".node-head .strong")).to_have_text(HTML_INJECTION)
    assert (page.locator("img").count(), page.title()) == (0, "berth plan")


def test_5000_nodes_fit_in_a_few_screens_and_any_can_be_found(page, open_report):
    open_report(berth.plan(build_deployment("web", 50), nodes="count=5000,zones=3"))
    expect(page.locator(".tile")).to_have_count(5000)
    assert page.evaluate("document.body.scrollHeight") < 3 * page.viewport_size["height"]
    page.get_by_role("searchbox").fill("node-4321")
    expect(page.locator(".node-head .strong")).to_have_text("node-4321")


def test_a_narrow_viewport_has_no_horizontal_overflow(page, open_report):
    page.set_viewport_size({"width": 380, "height": 700})
    open_report(berth.plan([EXAMPLES / "shop.yaml", EXAMPLES / "pending.yaml"]))
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_drill_renders_its_outage(page, open_report):
    open_report(berth.drill("each zone", files=EXAMPLES / "fragile.yaml"))
    expect(page.locator(".interval.bad").first).to_have_text(re.compile("5m50s|6m"))


def test_the_lab_explains_pending_and_bound_pods(page, lab_url):
    page.goto(lab_url)
    reports = page.locator(".pending-group", has_text="default/reports")
    expect(reports).to_contain_text("cpu is")
    reports.get_by_role("button", name="Why?").click()
    expect(page.locator("#explanation")).to_contain_text("fits on no node")
    expect(page.locator("#explanation pre").first).to_contain_text('kubectl --context="${BERTH_CONTEXT:?}" -n default')
    expect(reports).to_be_visible()  # simulating the fix did not modify the cluster
    page.locator('.node .pod[title^="default/login"]').click()
    expect(page.locator("#explanation")).to_contain_text("is on worker-")
    page.get_by_role("button", name="Close").click()
    expect(page.locator("#why")).to_be_hidden()


def test_the_labs_buttons_fail_a_node_and_skip_to_the_replacement(page, lab_url):
    page.goto(lab_url)
    login = page.locator('.pod[title^="default/login"]')
    name = page.locator(".node", has=login).get_attribute("data-node")
    node = page.locator(f'[data-node="{name}"]')
    node.get_by_role("button", name="Fail").click()
    expect(node).to_contain_text("failed")
    page.get_by_role("button", name="Skip 1m").click()
    expect(node).to_contain_text("node.kubernetes.io/unreachable")
    page.get_by_role("button", name="Skip 5m").click()
    expect(page.locator(".node:not(.down)", has=login)).to_have_count(1)
    node.get_by_role("button", name="Recover").click()
    expect(page.locator(".node.down")).to_have_count(0)
