"""Tune the built-in sort on eight GPUs of a SLURM cluster. It needs dask-jobqueue.

This recipe has not been run on a real SLURM cluster. Use it only on a network that you trust:
whoever can reach the scheduler can run any code on its workers, and on you as its client.
"""

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

import kernelrig as kr

with SLURMCluster(
    cores=16,
    processes=1,  # one worker in each job, which has one GPU
    memory="64GB",
    walltime="01:00:00",
    job_extra_directives=["--gpus=1"],
    interface="ib0",  # the cluster's own network
    scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
) as cluster:
    cluster.scale(jobs=8)
    with Client(cluster) as client:
        client.wait_for_workers(8)
    op = kr.suites.builtin("sort")
    kr.tune.tune(op, {"n": 1 << 24}, scheduler=cluster.scheduler_address, results="runs.db")
