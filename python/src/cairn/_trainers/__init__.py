"""What `cairn.transformers` and `cairn.lightning` share."""
