"""Creates, stores, reads and exports releases."""
