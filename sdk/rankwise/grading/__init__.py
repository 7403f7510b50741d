"""Graders, which rank the passing rollouts of a group. They judge, and leave the arithmetic to `credit`."""
