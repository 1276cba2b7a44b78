"""The demonstration: one plan of decisions and faults, traded twice over against the simulated broker."""
