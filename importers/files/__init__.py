"""Reading files of any kind, within limits: text, JSON, zip archives and Parquet."""
