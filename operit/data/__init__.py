"""The synced domains. Each registers its schema and its appliers with the store."""
