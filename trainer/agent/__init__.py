"""An agent at work: the turn loop, its tools, the ways a model calls them, and the verification of its patch."""
