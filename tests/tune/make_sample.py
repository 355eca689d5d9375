"""Write the sample of the current results format. Once that is released, keep the file as it is."""

import sqlite3
from contextlib import closing
from pathlib import Path

import kernelrig as kr
from kernelrig.tune.store import FORMAT_VERSION

folder = Path(__file__).resolve().parent
path = folder / f"format{FORMAT_VERSION}.db"
path.unlink(missing_ok=True)
kr.tune.tune(kr.load_op(folder / "ops/triple.py"), {"n": 96}, device="opencl", results=path)
with closing(sqlite3.connect(path)) as db:
    db.execute("VACUUM")
if str(folder).encode() in path.read_bytes():
    path.unlink()
    raise SystemExit("this compiler puts paths into its binaries: use another device")
