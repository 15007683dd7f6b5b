"""The write path: commands are decided in batches, and each batch is one transaction.

`writer` explains group commit, and `transaction` runs one batch. Commands are decided on the
`unit_of_work`, which adds writing to the caches of `store_view` and `latest_view`. `tree_locks`
explains which trees a transaction locks. `pending_effects` lists the work that follows a commit.
"""
