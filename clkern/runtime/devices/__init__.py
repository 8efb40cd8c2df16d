"""Lists the devices, and probes what each can do."""
