#!/usr/bin/env python
"""The same program as `rankwise`."""

from workers.cli import main

if __name__ == "__main__":
    main()
