"""The list of a run's groups, the page that compares a group's rollouts, and the pages of tasks."""
