"""Makes groups of rollouts. The collector asks a runner for each, and a harness plays each rollout."""
