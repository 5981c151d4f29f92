"""Training of the built-in detector, on examples that are generated for each step."""
