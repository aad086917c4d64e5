"""The editor of drafts: what its page may ask for, the routes, and the page itself."""

DEFAULT_PORT = 8610
"""It is fixed so that an open page finds the server again after a restart."""
