"""Compares goldset, Potato and Label Studio on the same items, each through the requests that its own page makes."""
