"""The structs and method declarations that clients use. Light to import."""
