"""The features of additive models, and the pictures of their terms."""
