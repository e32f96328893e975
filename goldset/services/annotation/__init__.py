"""Assignment of items to annotators, and submission of their annotations."""
