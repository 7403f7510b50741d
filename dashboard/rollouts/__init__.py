"""Stored groups and rollouts, and the parts that any page needs to show one."""
