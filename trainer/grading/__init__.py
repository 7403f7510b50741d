"""Graders judge the passing rollouts of a group. They return verdicts, and leave the arithmetic to `credit`."""
