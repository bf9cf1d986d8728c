"""The Streamlit pages. They lay out what the ledger's reports return, and work out nothing themselves."""
