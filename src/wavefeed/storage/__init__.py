"""Reading bytes from local and remote storage, writing outputs, and the cache."""
