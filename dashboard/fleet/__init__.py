"""The workers: what each one has, which run it starts next, and deleting the runs that fill its disk."""
