"""GAGAR inside other trainers. Each adapter finds its trainer's groups, and `gagar.py` does the rest."""
