"""Makes checked tasks from a repository, by planting bugs in it or by replaying fixes from its history."""
