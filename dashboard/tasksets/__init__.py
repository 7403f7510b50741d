"""Task sets, uploaded or made from a repository, and their checks."""
