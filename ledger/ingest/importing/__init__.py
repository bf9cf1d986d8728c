"""An import of any size, in a fixed amount of memory: facts wait on disk, are sifted in SQL, and land as one commit."""
