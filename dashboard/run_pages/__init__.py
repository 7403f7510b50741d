"""The list of runs, and a run's Curves, Checkpoints, Config and Log tabs."""
