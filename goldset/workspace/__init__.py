"""The documented Python API. It validates arguments, opens transactions and calls services, and holds no rules."""
