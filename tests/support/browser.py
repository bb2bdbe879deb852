"""Firefox without a window, through its WebDriver server."""

import contextlib
import http.client
import json
import os
import subprocess
from pathlib import Path


def drawn(page):
    """The HTML of a local page, once its scripts have run."""
    prefix = Path(os.environ["ALLOT_TEST_BROWSER"])
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": prefix / "lib",
        "HOME": page.parent,
        "TMPDIR": page.parent,
    }
    command = [prefix / "bin/geckodriver", "--port=0", "--websocket-port=0"]
    with contextlib.ExitStack() as stack:
        driver = stack.enter_context(
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
        )
        stack.callback(driver.terminate)
        address = driver.stdout.readline().split()[-1]

        def ask(method, path, body=None):
            with contextlib.closing(http.client.HTTPConnection(address, timeout=240)) as connection:
                connection.request(
                    method, path, body and json.dumps(body), {"Content-Type": "application/json"}
                )
                response = connection.getresponse()
                answer = json.load(response)["value"]
            assert response.status == 200, answer
            return answer

        options = {"binary": str(prefix / "bin/FirefoxApp/firefox"), "args": ["--headless", "--offline"]}
        session = (
            "/session/"
            + ask("POST", "/session", {"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}})[
                "sessionId"
            ]
        )
        stack.callback(ask, "DELETE", session)
        ask("POST", f"{session}/url", {"url": page.as_uri()})
        return ask("GET", f"{session}/source")
