"""Recognising a `.env` file by its name, and a private key by its contents."""

import mmap
import re
from importlib.util import source_from_cache
from pathlib import Path

_ENV_NAME = re.compile(r"\.envrc|.*\.env|\.env[._-].*", re.IGNORECASE)
_ENV_SAMPLE = re.compile(r"example|sample|template|\.dist\b", re.IGNORECASE)

# The body must follow, so that code which only mentions the header passes. It may be quoted, as in JSON or Python.
_TEXT_KEYS = [
    re.compile(pattern)
    for pattern in (
        rb"BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)? ?-{4,5}"
        rb"(?:[A-Z][\w-]+: [^\n\\]*|\\+[rn]|b?[\"']|[\s,+\\])*+[A-Za-z0-9+/]{40}",
        rb"PuTTY-User-Key-File-\d: [\w@.-]+\s+Encryption: ",
        rb"AGE-SECRET-KEY-1[A-Z0-9]{50}",
        # A JSON Web Key is private if it has "d".
        rb'"kty"\s*:[^{}]{0,4000}"d"\s*:\s*"[\w-]{40}',
        rb'"d"\s*:\s*"[\w-]{40}[^{}]{0,4000}"kty"\s*:',
    )
]

# A binary key is an ASN.1 sequence that starts with a small version number. A certificate starts with a sequence.
_SEQUENCE = rb"\x30(?:[\x00-\x80]|\x81.|\x82..|\x83...)"
_BINARY_KEY = re.compile(
    _SEQUENCE
    + rb"(?:\x02\x01[\x00\x01](?:\x30.\x06|\x30\x82..\x06|\x02[\x41\x81\x82]|\x04[\x1c-\x42])"  # PKCS 8, RSA, EC
    + rb"|\x02\x01\x03\x30"  # PKCS 12
    + rb"|" + _SEQUENCE + rb"\x06.\x2a\x86\x48\x86\xf7\x0d\x01[\x05\x0c])"  # encrypted PKCS 8
    + rb"|(?:\xfe\xed\xfe\xed|\xce\xce\xce\xce).{8}\x00\x00\x00\x01",  # a Java key store that starts with a key
    re.DOTALL,
)  # fmt: skip


def secret_in(file: Path) -> str | None:
    """What kind of secret a file is, in words, or None if it is none that can be recognised."""
    if _ENV_NAME.fullmatch(file.name) and not _ENV_SAMPLE.search(file.name):
        return "a file of environment variables"
    if not file.is_file() or not file.stat().st_size or _is_compiled_copy(file):
        return None
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        # Windows' tools save text as UTF-16, in which every other byte of a key is zero.
        text = content[:].replace(b"\0", b"") if content[:2] in (b"\xff\xfe", b"\xfe\xff") else content
        is_key = _BINARY_KEY.match(content[:32]) or any(pattern.search(text) for pattern in _TEXT_KEYS)
    return "a private key" if is_key else None


def _is_compiled_copy(file: Path) -> bool:
    """Whether it is the bytecode of a source file that is still there, and is judged instead."""
    try:
        return Path(source_from_cache(file)).exists()
    except ValueError:
        return False
