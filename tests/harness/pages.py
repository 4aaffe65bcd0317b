"""What every page must be, on any screen."""

import pytest
from axe_playwright_python.sync_playwright import Axe

each_screen = pytest.mark.parametrize(
    ("width", "scheme"), [(1280, "light"), (1280, "dark"), (360, "light"), (360, "dark")]
)
# What sticks out of the window or of its chart, unless it is in a box that scrolls.
CUT_OFF = """[...document.querySelectorAll("main *")]
  .filter((one) => one.checkVisibility() && !one.closest(".scroll, pre, path"))
  .filter((one) => {
    const edge = one.closest(".chart")?.getBoundingClientRect().right ?? innerWidth;
    return one.getBoundingClientRect().right > edge + 1;
  })
  .map((one) => one.outerHTML.slice(0, 100))"""


def vet_page(page, width, scheme):
    page.set_viewport_size({"width": width, "height": 740})
    page.emulate_media(color_scheme=scheme)
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    page.evaluate("new Promise((go) => setTimeout(() => requestAnimationFrame(go), 100))")

    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    found = Axe().run(page).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []
