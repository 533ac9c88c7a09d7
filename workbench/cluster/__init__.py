"""The queue on a Dask cluster.

At home, where the workspace is, the usual scheduler runs: `joining` and `remote` show it each Dask
worker as a machine. On each node, `tasks` starts an `agent`, which keeps the usual processes.
Their workspace is a `mirror`, which gets and returns files, in `parcels`, at the home's `depot`.
"""
