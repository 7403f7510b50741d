"""The Team section: managing people, and the pages of workers, storage and activity."""
