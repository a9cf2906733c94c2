"""Opening, reading, downloading, caching and writing files. Nothing here knows a task."""
