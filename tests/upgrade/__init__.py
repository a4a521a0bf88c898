"""The last release and this checkout, side by side on one Redis; and what the first one stored."""
