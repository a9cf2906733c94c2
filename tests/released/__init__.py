"""What released versions of freshbatch do, kept as tests that every later version must pass.

The modules without a `test_` prefix describe what freshbatch does now. The tests compare that with
the JSON files in `records/` and resume the checkpoints in `stored/`. A failure here means that a
change would break a user's code, results or checkpoints, so mend the change and not the record.
`record.py` says when the records may be rebuilt.

This package uses public names only, and none of the other tests' helpers, so that it stays the same
when the source is reorganised.
"""
