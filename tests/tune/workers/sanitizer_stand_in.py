"""Takes compute-sanitizer's place: it runs its target, and reports as $STAND_IN says.

That is JSON, with a `log` to which it appends its tool and processes, and for each tool an act:
"finds", "breaks", "hangs" (once its target has ended) or "stalls" (its target never ends). Acts
apply from the second run on, as the first is of an empty plan. `unsupported` fails that too.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

REPORTS = {
    "memcheck": ["Invalid __global__ read of size 4 bytes", "    at k+0x70 in /src/k.cu:12"],
    "racecheck": ["Error: Race reported between Write access at k+0x90 in /src/k.cu:41"],
}

start = next(i for i, word in enumerate(sys.argv) if i and not word.startswith("--"))
options, command = dict(word.split("=") for word in sys.argv[1:start]), sys.argv[start:]
script, tool = json.loads(os.environ["STAND_IN"]), options["--tool"]
act = script.get(tool) if Path(script["log"]).exists() else None


def say(*lines):
    print(*(f"========= {line}" for line in lines), sep="\n", flush=True)


say("COMPUTE-SANITIZER")
print("what a kernel printed", flush=True)
with subprocess.Popen(command, close_fds=False) as target:
    if act == "stalls":
        parent_alive = int(command[4])
        while not fcntl.fcntl(parent_alive, fcntl.F_GETFL) & os.O_ASYNC:  # until it is a worker
            time.sleep(0.01)
        target.send_signal(signal.SIGSTOP)
    with Path(script["log"]).open("a") as log:
        print(tool, os.getpid(), target.pid, file=log)
if act == "hangs":
    time.sleep(600)
if act == "finds":
    say(*REPORTS[tool], "", "A second report", "")
if act == "breaks":
    say("Error: Internal Sanitizer Error", "")
if script.get("unsupported"):
    say("Error: Device not supported.", "")
say("ERROR SUMMARY: 0 errors")  # whatever it found: only the exit status may count
has_found = act == "finds" or script.get("unsupported")
sys.exit(int(options["--error-exitcode"]) if has_found else 255 if act else target.returncode)
