"""A real gateway for the tests of devices."""

import json
import os
import subprocess

from harness import PATIENCE


class Gateway:
    """Starts a job from ``folder/start.safetensors``, and writes ``folder/last.safetensors``."""

    def __init__(self, folder, *flags, address="127.0.0.1:0"):
        self.dir = folder / "gateway"
        command = [os.environ["P2PNODE_BIN"], "--dir", self.dir, "--job", "fleet", "--peers", "1"]
        command += ["--init", folder / "start.safetensors", "-o", folder / "last.safetensors"]
        command += ["--gateway", address, "--stop-with-stdin", "--json", "--log-format", "json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([*command, *map(str, flags)], text=True, **pipes)
        log = []
        for line in self.process.stderr:
            log.append(line)
            if "serving devices" in line:
                self.url = json.loads(line)["url"]
                return
        raise AssertionError(f"the gateway did not start:\n{''.join(log)}")

    def device(self, *verb):
        command = [os.environ["P2PNODE_BIN"], "device", *verb, "--dir", self.dir]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    def result(self):
        """The last round's manifest, once the gateway has exited by itself."""
        assert self.process.wait(PATIENCE) == 0, self.process.stderr.read()
        return json.loads(self.process.stdout.read())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
