"""A run of `p2pnode average` for each round, with a file in and a file out."""

import json
from pathlib import Path

import numpy as np
from peer import peer, verb
from work import Values, Work, run


def write(path: Path, values: Values) -> None:
    tensor = {"dtype": "F32", "shape": [values.size], "data_offsets": [0, values.nbytes]}
    header = json.dumps({"w": tensor}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.write(values.data)


def mapped(path: Path) -> Values:
    """The values of a file's only tensor. Changing them changes the file."""
    with path.open("rb") as file:
        header = int.from_bytes(file.read(8), "little")
    return np.memmap(path, np.float32, "r+", offset=8 + header)


def main(work: Work) -> None:
    with peer(work):
        path = work.dir.with_suffix(".safetensors")
        flags = ["--job=bench", f"--peers={work.peers}", f"--rounds={work.rounds}"]
        flags += [f"--samples={work.samples}", f"--output={path}"]
        write(path, work.model())
        for number in range(1, work.rounds + 1):
            work.train(mapped(path), number)
            manifest = json.loads(verb(work, "average", *flags, str(path)))
            work.report(mapped(path), manifest["round"], manifest["hash"])
        work.finish(mapped(path))


if __name__ == "__main__":
    run(main)
