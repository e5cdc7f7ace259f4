#!/usr/bin/env python3
"""Builds a static p2pnode for each platform, as an archive and as a wheel, with checksums."""

from __future__ import annotations

import argparse
import gzip
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[1]
PLATFORMS = [f"{o}/{a}" for o in ("linux", "darwin", "windows") for a in ("amd64", "arm64")]
# Every file has this date, so that one commit always gives the same bytes.
DATE, EPOCH = (2020, 1, 1, 0, 0, 0), 1_577_836_800


def build_wheel(platform: str, out: Path) -> Path:
    system, machine = platform.split("/")
    flags = subprocess.check_output(["go", "env", "GOFLAGS"], text=True).strip()
    env = {"GOOS": system, "GOARCH": machine, "CGO_ENABLED": "0", "GOFLAGS": f"{flags} -trimpath"}
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch]
        if subprocess.call([*pip, str(ROOT)], env={**os.environ, **env}):
            sys.exit(f"the build for {platform} failed; its reason is above")
        (wheel,) = Path(scratch).iterdir()
        return Path(shutil.move(wheel, out / wheel.name))


def repack(wheel: Path, platform: str) -> None:
    """Put the wheel's program in an archive, for those who have no Python."""
    modes = {"p2pnode": 0o755, "p2pnode.exe": 0o755, "NOTICES.txt": 0o644}
    with zipfile.ZipFile(wheel) as source:
        paths = {PurePosixPath(path).name: path for path in source.namelist()}
        files = {name: source.read(paths[name]) for name in modes if name in paths}
    version = wheel.name.split("-")[1]
    stem = wheel.with_name(f"p2pnode-{version}-{platform.replace('/', '-')}")

    if platform.startswith("windows/"):
        with zipfile.ZipFile(f"{stem}.zip", "w") as zipped:
            for name, data in files.items():
                zipped.writestr(zipfile.ZipInfo(name, DATE), data, zipfile.ZIP_DEFLATED)
        return
    with (
        gzip.GzipFile(f"{stem}.tar.gz", "wb", compresslevel=6, mtime=EPOCH) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tarred,
    ):
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(data), modes[name], EPOCH
            tarred.addfile(entry, io.BytesIO(data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="*", help=f"default: {' '.join(PLATFORMS)}")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist", help="default: dist")
    args = parser.parse_args()
    for platform in set(args.platforms) - set(PLATFORMS):
        parser.error(f"{platform} is not one of {', '.join(PLATFORMS)}")
    if not shutil.which("go"):
        sys.exit("Go is needed to build p2pnode; get it from https://go.dev/dl/")

    args.output.mkdir(parents=True, exist_ok=True)
    for platform in args.platforms or PLATFORMS:
        print(f"Building {platform}", file=sys.stderr)
        repack(build_wheel(platform, args.output), platform)
    sums = "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n"
        for path in sorted(args.output.glob("p2pnode-*"))
        if path.is_file()
    )
    (args.output / "SHA256SUMS").write_bytes(sums.encode())
    print(sums, end="")


if __name__ == "__main__":
    main()
