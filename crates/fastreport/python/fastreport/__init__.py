"""Runs `fastreport batch --scheduler` on Dask distributed.

The binary starts this package, which turns the batch into tasks; the workers run the binary again. The package is
internal to fastreport and has no stable API.
"""
