"""Print vectors.json from the text of docs/security.md, with no Go and another library.

It needs the package `cryptography`.
"""

import hashlib
import json
import struct

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
ID = bytes(range(32))
HOLDERS, CONTRIBUTORS, THRESHOLD, LANES = 7, 6, 4, 6
PRIVATE = [X25519PrivateKey.from_private_bytes(bytes([i + 1]) * 32) for i in range(HOLDERS)]
PUBLIC = [key.public_key().public_bytes_raw() for key in PRIVATE]


def derive(secret: bytes, size: int, purpose: str, context: bytes) -> bytes:
    info = b"p2pnode secure 1 " + purpose.encode() + b"\0" + context
    return HKDF(hashes.SHA256(), size, None, info).derive(secret)


def shared(i: int, j: int) -> bytes:
    return PRIVATE[i].exchange(PRIVATE[j].public_key())


def stream(secret: bytes, purpose: str, context: bytes, sign: int) -> list[int]:
    aes = Cipher(algorithms.AES(derive(secret, 16, purpose, context)), modes.CTR(bytes(16)))
    return [sign * v for v in struct.unpack(f"<{LANES}I", aes.encryptor().update(bytes(4 * LANES)))]


def add(streams: list[list[int]]) -> list[int]:
    return [sum(lane) % 2**32 for lane in zip(*streams, strict=True)]


def box(sender: int, to: int, context: bytes, content: bytes) -> bytes:
    key = derive(shared(sender, to), 32, "box", PUBLIC[sender] + PUBLIC[to] + context)
    nonce = bytes([to]) * 12
    return nonce + AESGCM(key).encrypt(nonce, content, None)


def masks(i: int) -> list[int]:
    partners = [(i + step) % CONTRIBUTORS for step in (-2, -1, 1, 2)]
    return add(
        [
            stream(
                shared(i, j),
                "mask",
                ID + PUBLIC[min(i, j)] + PUBLIC[max(i, j)] + b"vector",
                1 if i < j else -1,
            )
            for j in partners
        ]
    )


def polynomial(sealer: int, x: int) -> bytes:
    coefficients = [hashlib.sha256(bytes([sealer, k])).digest() for k in range(THRESHOLD)]
    value = sum(int.from_bytes(c, "big") * x**k for k, c in enumerate(coefficients))
    return int(value % ORDER).to_bytes(32, "big")


def envelope(sealer: int) -> bytes:
    boxes = [box(sealer, h, ID + b"share", polynomial(sealer, h + 1)) for h in range(HOLDERS)]
    return derive(polynomial(sealer, 0), 16, "check", ID) + b"".join(boxes)


drawn = sorted(range(CONTRIBUTORS), key=lambda i: hashlib.sha256(b"\x10" + ID + PUBLIC[i]).digest())
sealers = drawn[:THRESHOLD]
seeds = [polynomial(sealer, 0) for sealer in sealers]
veil = b"v" * 32
vectors = {
    "Public": [key.hex() for key in PUBLIC],
    "Masks": [masks(i) for i in range(CONTRIBUTORS)],
    "Sealers": sealers,
    "Envelopes": b"".join(envelope(sealer) for sealer in sealers).hex(),
    "Seeds": b"".join(seeds).hex(),
    "Unseal": add([stream(seed, "seal", ID, -1) for seed in seeds]),
    "Salt": derive(b"".join(seeds), 32, "salt", ID).hex(),
    "Veil": b"".join(box(0, i, ID + b"veil", veil) for i in range(CONTRIBUTORS)).hex(),
    "Unveil": add([stream(veil, "veil", ID, -1)]),
}
print("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in vectors.items()) + "\n}")
