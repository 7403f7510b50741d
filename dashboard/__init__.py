"""The Django project: pages, the API and everything stored in Postgres. It never imports torch."""
