#!/bin/sh
# From source to wheel to a torch model, on an NVIDIA GPU. It writes to the current folder.
set -eu
here=$(dirname "$0")

kernelrig tune "$here/rmsnorm.py" --shape rows=8,H=4096 --shape rows=4096,H=4096 --results norms.db
kernelrig ship norms.db -o norms-1.0.whl
python -m pip install --quiet --no-index --no-deps --target site norms-1.0-py3-none-any.whl
PYTHONPATH="site${PYTHONPATH:+:$PYTHONPATH}" python "$here/model.py"
