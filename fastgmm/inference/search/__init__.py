"""Finds where the chains should begin. At large N no chain leaves its mode, so this decides the answer.

`modes.find_modes` is the way in. It makes independent `starts` on a sample of the rows, and then takes the
best to all rows. Both stages use the loop in `search`: fit by `em`, and take `splits`, `merges` and `births`
for as long as the `evidence` rises. `on_sample` and `on_all_rows` say which of those each stage tries.
"""
