"""The form that launches a run, a fork or a sweep, and the checks that come before a launch."""
