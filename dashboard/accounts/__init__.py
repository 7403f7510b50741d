"""People, their sign-in links and their API tokens."""
