"""Graders, which rank the passing rollouts of a group. `rankwise.credit` turns their verdicts into advantages."""
