"""The write path: commands are decided in batches, and each batch is one transaction.

`writer` explains group commit. `unit_of_work` is the transaction, and `store_view`, `environment`
and `scheduler` are its parts. `pending_effects` lists the work that must follow a commit.
"""
