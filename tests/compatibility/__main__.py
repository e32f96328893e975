"""`python -m tests.compatibility` adds the current public surface to the snapshots. It never removes an entry."""

import sys

from tests.compatibility.surface import SURFACES, add_snapshot_entries

for surface_name, list_entries in SURFACES.items():
    sys.stdout.write(f"{surface_name}: {add_snapshot_entries(surface_name, set(list_entries()))} entries added\n")
