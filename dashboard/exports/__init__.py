"""A run as files for other tools. Every export is streamed, and none is sampled."""
