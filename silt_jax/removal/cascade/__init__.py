"""The learned cascade: a global network estimates the log gain, and a local one refines it up to full size."""
