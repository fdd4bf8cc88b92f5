"""Finds where the chains should begin. At large N no chain leaves its mode, so this decides the answer.

`modes.find_modes` is the way in. It makes independent starts on a sample of the rows (`search`). Each is
seeded by k-means (`seeding`), fitted by EM (`em`), and mended by `splits`, `merges` and `births` for as long
as its `evidence` rises. The best are then fitted to all rows (`refine`).
"""
