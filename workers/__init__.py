"""Runs jobs and the services around them: the command line, the Celery worker and the local stack."""
