"""The processes that compile and run candidates, on this machine or on a Dask cluster."""
