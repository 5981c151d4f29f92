"""Host services: storage, the cache, threads, logging and process settings."""
