"""Run a job on many items: in processes of this machine, or on a Dask cluster."""
