"""Network definitions, and the initialization, conversion and storage of their weights."""
