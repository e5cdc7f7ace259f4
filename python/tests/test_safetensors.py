"""The package's own reader and writer, against the reference library."""

import io

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from p2pnode._adapters import slots
from p2pnode._checkpoint import load_checkpoint
from p2pnode._errors import from_reply
from p2pnode._files import Arrival
from p2pnode._safetensors import Upload, read


def arrays(fill):
    forms = [("u1", (3,)), ("f8", (2, 2)), ("?", (1,)), ("f2", ()), ("i8", (3, 0)), ("f4", (5,))]
    return {f"é.{i}": np.full(shape, fill, dtype) for i, (dtype, shape) in enumerate(forms)}


def test_the_reference_library_reads_an_upload():
    upload = Upload(slots(arrays(1)))
    body = b"".join(upload)
    assert len(body) == upload.size
    got = safetensors.numpy.load(body)
    for key, want in arrays(1).items():
        assert_array_equal(got[key], want, strict=True)


FORMS = {name: slot.form for name, slot in slots(arrays(0)).items()}


def test_a_file_of_the_reference_library_loads(tmp_path):
    path, got = tmp_path / "file", Arrival()
    safetensors.numpy.save_file(arrays(1), path, {"format": "np"})
    got.open(path, FORMS)
    for key, want in arrays(1).items():
        assert got.take(key).tobytes() == want.tobytes()


def test_a_file_cut_at_any_byte_leaves_the_model_as_it_was(tmp_path):
    body, path = safetensors.numpy.save(arrays(1)), tmp_path / "cut"
    for length in range(len(body)):
        got = arrays(0)
        path.write_bytes(body[:length])
        with pytest.raises(EOFError):
            read(io.BytesIO(body[:length]), "file")
        with pytest.raises(EOFError):
            Arrival().open(path, FORMS)
        with pytest.raises(EOFError):
            load_checkpoint(path, got, ())
        assert not any(array.any() for array in got.values())


def test_a_reason_cannot_drive_the_terminal():
    error = from_reply("a later code", "é\x1b[2J\x9b\n")
    assert (str(error), error.code) == (r"é\x1b[2J\x9b\n", "a later code")
