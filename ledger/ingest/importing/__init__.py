"""An import of any size, in fixed memory: facts are staged on disk, deduplicated in SQL, and committed as one."""
