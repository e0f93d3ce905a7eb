"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import base64
import json
import os
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OPTIONS = ["--headless", "--disable-gpu", "--disable-background-networking", "--remote-debugging-pipe"]
if os.geteuid() == 0:
    OPTIONS.append("--no-sandbox")  # Chromium refuses to start its sandbox as root.
KEY_CODES = {"Tab": 9, "Enter": 13, " ": 32, "ArrowUp": 38, "ArrowDown": 40}


class Browser:
    def __init__(self, profile, width=1440, height=900):
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
        command = [*shell, CHROMIUM, *OPTIONS, f"--user-data-dir={profile}", "--no-first-run"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.received, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def _read_message(self):
        while b"\0" not in self.received:
            chunk = self.process.stdout.read1(1 << 20)
            assert chunk, "Chromium closed its pipe"
            self.received += chunk
        message, self.received = self.received.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self._read_message()):
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def emulate_media(self, media="", color_scheme="light"):
        features = [{"name": "prefers-color-scheme", "value": color_scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)

    def wait_for_event(self, method, condition=lambda params: True):
        while not (matches := list(filter(condition, self.get_events(method)))):
            self.events.append(self._read_message())
        return matches[-1]

    def _load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        self.wait_for_event("Page.loadEventFired")

    def open(self, path, fragment=""):
        """Returns once the report has drawn its figures."""
        # A navigation that changes only the fragment would not load the page again.
        self._load("Page.navigate", url="about:blank")
        self._load("Page.navigate", url=path.resolve().as_uri() + fragment)
        self.run("ready")

    def reload(self):
        self._load("Page.reload")
        self.run("ready")

    def go_back(self):
        script = "addEventListener('popstate', resolve, {once: true}), history.back()"
        self.run(f"new Promise((resolve) => ({script})).then(() => ready)")

    def run(self, script):
        response = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def run_on_element(self, selector, script):
        """Runs the expression `script` with `node` as the first match of `selector`."""
        return self.run(f"((node) => ({script}))(document.querySelector({json.dumps(selector)}))")

    def click(self, selector):
        self.run_on_element(selector, "node.click(), ready")

    def click_with_mouse(self, selector):
        """Clicks the centre of `selector`, for a page that finds the target by its coordinates."""
        box = self.run_on_element(selector, "node.scrollIntoView(), node.getBoundingClientRect().toJSON()")
        position = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **position)
        for event_type in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=event_type, button="left", clickCount=1, **position)
        self.run("ready")

    def select_option(self, selector, value):
        change = "node.dispatchEvent(new Event('change'))"
        self.run_on_element(selector, f"node.value = {json.dumps(value)}, {change}, ready")

    def replace_text(self, selector, text):
        self.run_on_element(selector, "node.focus(), node.select()")
        self.call("Input.insertText", text=text)
        self.run("ready")

    def press_key(self, key):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        text = {"Enter": "\r", " ": " "}.get(key, "")
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)
        self.run("ready")

    def download(self, selector, output_directory):
        """Clicks `selector`, and returns the path of the file that the page saves."""
        self.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(output_directory))
        self.events = [event for event in self.events if not event["method"].startswith("Page.download")]
        self.click(selector)
        self.wait_for_event("Page.downloadProgress", lambda params: params["state"] != "inProgress")
        return output_directory / self.wait_for_event("Page.downloadWillBegin")["suggestedFilename"]

    def get_texts(self, selector):
        return self.run(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((node) => node.textContent)"
        )

    def get_events(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def get_page_errors(self):
        """Script errors, refused loads, dialogs, and requests for anything but the page itself."""
        requests = [event["request"]["url"] for event in self.get_events("Network.requestWillBeSent")]
        return [
            *self.get_events("Runtime.exceptionThrown"),
            *self.get_events("Page.javascriptDialogOpening"),
            *(event for event in self.get_events("Log.entryAdded") if event["entry"]["level"] == "error"),
            *(url for url in requests[1:] if not url.startswith(("data:", "blob:"))),
        ]

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def print_to_pdf(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.printToPDF")["data"]))

    def close(self):
        """Chromium exits when its pipe closes."""
        self.process.communicate(timeout=30)
