"""The log in object storage. `address` is imported without obstore too."""
