"""Everything that `rankwise up` runs on one machine."""
