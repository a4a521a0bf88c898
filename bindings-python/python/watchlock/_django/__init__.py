"""How `watchlock.django` fits into the way that Django serves a request."""
