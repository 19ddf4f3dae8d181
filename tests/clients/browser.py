"""Open a report in headless Chromium or Firefox, and use it as a reader does: with a pointer, by what is drawn."""

import io
import os
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image

PROGRAMS = {
    "chromium": (shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")),
    "firefox": (shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")),
}
LAPTOP, TABLET, PHONE = (1366, 768), (768, 1024), (420, 800)
# The page's own policy blocks every request, so a breach of it is an attempt to use the network.
RECORD_FAULTS = """() => {
  window.faults = [];
  addEventListener("error", (event) => faults.push(event.message));
  addEventListener("unhandledrejection", (event) => faults.push(`${event.reason} ${event.reason.stack}`));
  addEventListener("securitypolicyviolation", (event) => faults.push(`${event.violatedDirective} ${event.blockedURI}`));
}"""


@contextmanager
def launched(name, downloads):
    from selenium import webdriver

    binary, driver = PROGRAMS[name]
    if name == "chromium":
        options, service, start = webdriver.ChromeOptions(), webdriver.ChromeService(driver), webdriver.Chrome
        flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
        for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(f"--{flag}")
        saving = {"download.default_directory": str(downloads)}
        options.add_experimental_option(
            "prefs", saving | {"profile.default_content_setting_values.automatic_downloads": 1}
        )
    else:
        options, service, start = webdriver.FirefoxOptions(), webdriver.FirefoxService(driver), webdriver.Firefox
        options.add_argument("-headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        options.set_preference("browser.download.viewableInternally.enabledTypes", "")
    options.binary_location, options.enable_bidi = binary, True
    with start(options=options, service=service) as browser:
        browser.script.add_preload_script(RECORD_FAULTS)
        yield Page(browser, downloads)


class Page:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads
        self.run = browser.execute_script

    @contextmanager
    def opened(self, report, size=LAPTOP):
        """Fails on any script error, and any breach of the page's own policy."""
        viewport = dict(zip(("width", "height"), size, strict=True))
        self.browser.browsing_context.set_viewport(context=self.browser.current_window_handle, viewport=viewport)
        self.browser.get(report.as_uri())
        self.settle()
        yield self
        assert self.run("return faults") == []

    def wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.browser, 60, 0.03).until(lambda _: condition())

    def settle(self):
        """Until every map in sight is drawn."""
        self.browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
        self.wait(lambda: self.run("return faults.length || !document.querySelector('[aria-busy=true]')"))

    def all(self, selector, text=""):
        script = (
            "return [...document.querySelectorAll(arguments[0])].filter((e) => e.textContent.includes(arguments[1]))"
        )
        return self.run(script, selector, text)

    def one(self, selector, text=""):
        return self.wait(lambda: self.all(selector, text))[0]

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent.trim())", selector
        )

    def reveal(self, element):
        self.run("arguments[0].scrollIntoView({ block: 'center' })", element)
        self.settle()
        return element

    def click(self, selector, text=""):
        element = self.one(selector, text)
        self.run("arguments[0].scrollIntoView({ block: 'nearest' })", element)
        element.click()
        self.settle()

    def set(self, selector, value):
        """A slider's value, a field's text, or the option with this text."""
        self.run(
            """const [control, value] = arguments;
            control.value = control.options ? [...control.options].find(({ text }) => text === value).value : value;
            for (const name of ["input", "change"]) control.dispatchEvent(new Event(name, { bubbles: true }));""",
            self.one(selector),
            value,
        )
        self.settle()

    def box(self, selector):
        """Left, top, width and height on the screen."""
        script = "const { x, y, width, height } = arguments[0].getBoundingClientRect(); return [x, y, width, height]"
        return np.array(self.run(script, self.one(selector)))

    def gesture(self, *paths, kind="mouse", press=True, clicks=1):
        """A pointer follows each path of (x, y), all at once."""
        devices = []
        for at, path in enumerate(paths):
            moves = [{"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0} for x, y in path]
            down, up = ([{"type": name, "button": 0}] * press for name in ("pointerDown", "pointerUp"))
            actions = [moves[0], *down, *moves[1:], *up, *(down + up) * (clicks - 1)]
            devices.append(
                {"type": "pointer", "id": f"{kind}{at}", "parameters": {"pointerType": kind}, "actions": actions}
            )
        self.browser.execute("actions", {"actions": devices})
        self.settle()

    def type(self, text, control=False):
        """Into whatever has the focus."""
        keys = [{"type": name, "value": letter} for letter in text for name in ("keyDown", "keyUp")]
        down, up = ([{"type": name, "value": "\ue009"}] * control for name in ("keyDown", "keyUp"))
        self.browser.execute("actions", {"actions": [{"type": "key", "id": "keys", "actions": [*down, *keys, *up]}]})
        self.settle()

    def screenshot(self):
        return Image.open(io.BytesIO(self.browser.get_screenshot_as_png())).convert("RGB")

    def saved(self, selector, text=""):
        """The file that a click on this button saves."""
        for file in self.downloads.iterdir():
            file.unlink()
        self.click(selector, text)

        def finished():
            files = list(self.downloads.iterdir())
            is_whole = len(files) == 1 and files[0].suffix in (".png", ".svg", ".geojson", ".csv")
            return is_whole and files[0].stat().st_size and files[0]

        return self.wait(finished)
