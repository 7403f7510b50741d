"""Facts that a patch shows without being run. They come from syntax trees, and from what each file is for."""
