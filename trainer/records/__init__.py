"""What only the trainer records: its events and its progress. The method's own nouns are in `rankwise.records`."""
