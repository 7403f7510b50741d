"""Search across the text of rollouts, and saved searches that become curves."""
