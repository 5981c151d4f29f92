"""Pure functions on JAX arrays, with no dependency on files, networks or devices."""
