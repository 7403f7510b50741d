"""Evidence from another process, which has the whole application and a sandbox."""
