"""A fit: learning features, scoring and annotating them, saving and loading them."""
