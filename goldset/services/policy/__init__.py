"""The policy that annotators apply: clauses and their versions, worked examples, and the gold that a change affects."""
