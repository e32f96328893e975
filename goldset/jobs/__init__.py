"""Background jobs: the queue, the worker process, the file store and the handler registry."""
