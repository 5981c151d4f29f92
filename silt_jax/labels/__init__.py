"""Each image's labels: its mask and its shadow-free target."""
