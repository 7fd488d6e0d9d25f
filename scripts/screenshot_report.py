"""Regenerate docs/report.png from the examples: `python scripts/screenshot_report.py`. Needs Chromium on PATH."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import berth
from berth.report.drawing import draw

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = Path("examples")  # relative, because the report names the files
OMITTED_SECTIONS = ("Assumed", "Placed", "Ties")  # they would make the screenshot too tall


def main() -> None:
    os.chdir(ROOT)
    files = [EXAMPLES / "shop.yaml", EXAMPLES / "rollout/today.yaml"]
    plan = berth.plan(files, cluster=EXAMPLES / "rollout/yesterday.yaml", nodes="name=worker,count=6,zones=3")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 960, "height": 600}, color_scheme="light")
        page.set_content(draw(plan, "html"))
        for title in OMITTED_SECTIONS:
            sections = page.locator("main > section", has=page.get_by_role("heading", name=title))
            sections.evaluate_all("sections => sections.forEach(section => section.remove())")
        page.screenshot(path=ROOT / "docs/report.png", full_page=True)


if __name__ == "__main__":
    main()
