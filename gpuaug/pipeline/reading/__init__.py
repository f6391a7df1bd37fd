"""Reads the bytes of a run of samples in one native call, and writes their seek indexes back.

Read reader.py first. It makes a `Run` (run.py) in one of two ways: from a table of plain samples
(bulk_run.py), or record by record (record_run.py).
"""
