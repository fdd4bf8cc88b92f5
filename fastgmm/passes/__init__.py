"""Back ends: the code that holds rows in shards, and runs a pass on one. `backend` says what each must do."""
