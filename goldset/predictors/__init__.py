"""Calling models: endpoint settings, requests and replies, the concurrent client, and resumable run files."""
