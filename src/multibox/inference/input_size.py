"""The size at which a network sees a picture."""

from multibox.core.spec import checked_size

__all__ = ["checked_size"]
