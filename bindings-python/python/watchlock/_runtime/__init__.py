"""How a client lives in a process: its threads, event loops, forks and exit."""
