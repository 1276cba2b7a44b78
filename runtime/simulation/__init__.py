"""The real actors on a virtual clock, against the simulated broker, judged by what the broker saw."""
