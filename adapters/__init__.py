"""The outside world: venues, HTTP, journal stores and the simulated broker."""
