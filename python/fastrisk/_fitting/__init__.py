"""What happens between `Method.fit` and its `Fit`."""
