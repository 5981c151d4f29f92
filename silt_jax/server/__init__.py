"""The local web application of `silt serve`: the editor, the review, and the HTTP API. Its pages are in `web/`."""
