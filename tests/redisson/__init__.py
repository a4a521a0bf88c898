"""Locks shared with real Redisson."""
