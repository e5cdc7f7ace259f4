"""The step of a wheel's build that compiles the p2pnode program and adds it as a script.

The wheel is for this machine, unless GOOS and GOARCH name another.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MAIN = "./cmd/p2pnode"
VENDORED = "internal/api/dashboard/web/*/LICENSE"

# A static program suits any libc. Go 1.26 needs macOS 12.
PLATFORMS = {
    "linux/amd64": "manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux2014_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
    "windows/amd64": "win_amd64",
    "windows/arm64": "win_arm64",
}


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="p2pnode-wheel-")
        if version == "editable":
            return  # a copy of the program would go stale as the source changes
        if not shutil.which("go"):
            raise SystemExit(
                "p2pnode: installing from source needs Go, which is not on PATH. "
                "Get it from https://go.dev/dl/, or install a wheel, which needs none."
            )
        platform = _platform(self._go("env", "GOOS", "GOARCH").split())
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

        program = Path(self._scratch.name, "p2pnode" + self._go("env", "GOEXE").strip())
        self._go("build", "-ldflags=-s -w", "-o", str(program), MAIN)
        build_data["shared_scripts"][str(program)] = program.name

        notices = Path(self._scratch.name, "NOTICES.txt")
        notices.write_bytes(self._notices())
        build_data["extra_metadata"][str(notices)] = notices.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _go(self, *arguments: str) -> str:
        env = {"CGO_ENABLED": "0", **os.environ}
        done = subprocess.run(
            ["go", *arguments], cwd=self.root, env=env, stdout=subprocess.PIPE, encoding="utf-8"
        )
        if done.returncode:
            raise SystemExit(f"p2pnode: `go {arguments[0]}` failed; its reason is above")
        return done.stdout

    def _notices(self) -> bytes:
        """The licences of the code in the program, most of which ask to go wherever it goes."""
        template = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}"
        lines = sorted(set(self._go("list", "-deps", "-f", template, MAIN).splitlines()))
        lines.insert(0, "Go " + self._go("env", "GOROOT").strip())
        # The dashboard embeds a chart library.
        lines += [f"{p.parent.name} {p.parent}" for p in Path(self.root).glob(VENDORED)]
        parts = []
        for module, _, folder in (line.partition(" ") for line in lines):
            for path in sorted(Path(folder).iterdir()):
                if path.is_file() and re.match(r"(?i)(un)?licen[cs]e|copying|notice", path.name):
                    parts += [f"==== {module}: {path.name}\n".encode(), path.read_bytes()]
        return b"\n".join(parts)


def _platform(native: list[str]) -> str:
    """The wheel's tag. ``native`` is the system and the processor that Go builds for."""
    system, machine = os.environ.get("GOOS"), os.environ.get("GOARCH")
    if not system and not machine:
        system, machine = native
        # Python's own tag on macOS tells how Python was built, which says nothing of Go's program.
        if system != "darwin":
            return re.sub(r"[-.]", "_", sysconfig.get_platform())
    if found := PLATFORMS.get(f"{system}/{machine}"):
        return found
    raise SystemExit(
        f"p2pnode: GOOS is {system!r} and GOARCH is {machine!r}. Unset both to build for this "
        f"machine, or have them name one of {', '.join(PLATFORMS)}."
    )
