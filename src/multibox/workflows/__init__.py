"""The public functions that span layers. Each command is a thin call of one."""
