"""Use cases that need the database. Each checks the permission, applies the rules and returns plain data.

A service that takes a `Connection` runs in its caller's transaction. One that takes a `Database` opens its own.
"""
