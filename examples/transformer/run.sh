#!/bin/sh
# Record, tune, ship and replace a model's linear layers. It writes to the current folder, and needs
# torch and transformers. Its arguments go to model.py: --width 56 is small enough for a CPU.
set -eu
model="$(dirname "$0")/model.py"

python "$model" record trace.json "$@"
kernelrig tune linear --workload trace.json --select dtype=bfloat16 --results layers.db
kernelrig ship layers.db -o layers.krig
python "$model" run layers.krig "$@"
