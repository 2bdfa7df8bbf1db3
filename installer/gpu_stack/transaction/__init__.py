"""A write-ahead log for changes to a folder tree and to the environment. See docs/transactions.md."""
