"""Reads what users pass or name as rows, and writes files safely.

X goes one way. `input.Input` divides it into `parts`, one for each table or file. A table in memory is
converted by `in_memory`. A file is opened by one of the `formats` as a `source`, whose `columns` are chosen
and read as `features`.
"""
