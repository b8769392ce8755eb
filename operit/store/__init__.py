"""SQLite, the operation log, Bindings, the storage layout and blobs."""
