"""What callers pass in and get back: options, names and results."""
