"""One module for each page, with a `show` that takes the view."""
