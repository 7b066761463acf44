"""The report in headless Chromium, on a phone's screen."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
OFFLINE = ("gpu", "quic", "background-networking", "component-update", "sync")
# The share of each image's pixels that are not white.
INK = """images => images.map(image => {
    const context = new OffscreenCanvas(200, 150).getContext("2d");
    context.drawImage(image, 0, 0, 200, 150);
    const { data } = context.getImageData(0, 0, 200, 150);
    return data.filter((value, i) => i % 4 == 0 && value < 240 && data[i + 3]).length / 30000;
})"""


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_the_page_stands_alone_and_fits_a_phone(report_file):
    with sync_playwright() as playwright:
        arguments = [f"--disable-{feature}" for feature in OFFLINE]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        errors, requests = [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report_file.as_uri())

        ink = page.eval_on_selector_all("figure img", INK)
        assert len(ink) == page.locator("figure").count() == 18
        assert min(ink) > 0.02
        assert page.locator(".verdict").bounding_box()["y"] < 200

        page.emulate_media(media="print")
        assert page.get_by_role("cell", name="task_spread").is_visible()
        page.emulate_media(media="screen")
        page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert errors == []
        assert [url for url in requests if not url.startswith("data:")] == [report_file.as_uri()]
