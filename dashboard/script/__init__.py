"""Streamlit puts its script's folder on the import path, so the script has one to itself."""
