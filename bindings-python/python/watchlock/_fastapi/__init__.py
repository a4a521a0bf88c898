"""How `watchlock.fastapi` fits into the way that FastAPI serves a request."""
