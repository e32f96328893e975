"""Imports every table module, which registers its tables in the shared metadata."""

from goldset.db.tables import accounts, items, jobs, projects, releases

TABLE_MODULES = (accounts, items, jobs, projects, releases)
