"""The queue behind the service: the job store, the file store, the Celery worker and their metrics."""
