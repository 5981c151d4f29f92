"""Generated training examples: shadows, their silhouettes, and the surfaces they fall on. It does not import JAX."""
