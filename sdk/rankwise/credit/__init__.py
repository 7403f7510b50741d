"""The arithmetic from test results and verdicts to advantages. Pure functions, with no I/O."""
