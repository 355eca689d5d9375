"""The kernelrig command with its audits left out, so that tuning.py can tell what they cost.

One small part stays, as it is in a worker: the check of what the finalists' timed runs wrote.
"""

from unittest import mock

from kernelrig.cli import main
from kernelrig.tune.rounds.screening import Screening
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import Outcome

with (
    mock.patch.object(DeviceWorker, "audit", return_value=Outcome("ok")),
    mock.patch.object(Screening, "_use_idle_device"),
):
    main()
