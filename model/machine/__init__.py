"""The deterministic state machine: cores, vCPUs, jobs, the interrupt path and the time ledger.

mypyc compiles this package into `compiled/`. That build is used only if it was made from exactly
this source, so a stale one can never win. Set HYPERLAG_PURE to run the plain Python instead.
"""

import hashlib
import os
import sys
from pathlib import Path

_SOURCE = Path(__file__).parent
_BUILD = _SOURCE / "compiled"


def source_digest() -> str:
    """Identify the machine's source together with the interpreter that loads it."""
    digest = hashlib.sha256(str(sys.implementation.cache_tag).encode())
    for path in sorted([*_SOURCE.glob("*.py"), *_SOURCE.glob("policies/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_BUILT = (_BUILD / "digest").is_file() and not os.environ.get("HYPERLAG_PURE")
COMPILED = _BUILT and (_BUILD / "digest").read_text() == source_digest()
STALE = _BUILT and not COMPILED

if COMPILED:
    __path__.insert(0, str(_BUILD))
