"""Ingestion: facts from outside a driver are validated and deduplicated here, on their way to the writer."""
