import shutil

import pytest

import explorer
from explorer.plot import picture
from explorer.report.page import write_report
from explorer.results.record import Record

WITHOUT_WEBGL = """
const getContext = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind, ...rest) {
  return kind.includes("webgl") ? null : getContext.call(this, kind, ...rest);
};
"""


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """Runs a sweep's text beside the given files, without its picture."""

    def ran(text, files=()):
        folder = tmp_path_factory.mktemp("report")
        for name, content in {"sweep.toml": text, **dict(files)}.items():
            (folder / name).write_text(content)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(picture, "draw_front", lambda **shown: shown["out"].touch())
            return explorer.run(folder / "sweep.toml", folder / "run")

    return ran


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def visit(browser):
    contexts, troubles = [], []

    def opened(run, width=1400, webgl=False):
        phone = {"has_touch": width < 600, "is_mobile": width < 600}
        size = {"width": width, "height": 844 if width < 600 else 1100}
        contexts.append(browser.new_context(offline=True, viewport=size, **phone))
        page, file = contexts[-1].new_page(), run.path / "report.html"
        if not webgl:  # only the parallel coordinates need it, and emulating it takes seconds
            page.add_init_script(WITHOUT_WEBGL)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and troubles.append(request.url))
        page.goto((file if file.exists() else write_report(Record(run.path), None, 600)).as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not troubles
