"""Workers in three languages update a PostgreSQL row under a lock, while everything goes wrong."""
