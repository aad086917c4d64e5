"""Lengths of time as people write them."""

import re

from multibox.core.errors import MultiboxError


def parse_duration(text: str, option: str) -> float:
    """Convert `90s`, `5m`, `1.5h` or `1h30m` to seconds. An error names the `option`."""
    amount = r"(\d+(?:\.\d+)?)\s*"
    match = re.fullmatch(rf"(?:{amount}h)?(?:{amount}m(?:in)?)?(?:{amount}s)?", str(text).strip())
    if not match:
        raise MultiboxError(f"{option} {text}: write it with a unit, as 90s, 5m or 1h30m")
    return sum(float(v or 0) * unit for v, unit in zip(match.groups(), (3600, 60, 1), strict=True))


def format_duration(seconds: float) -> str:
    """Write a short time in seconds, and a longer one in minutes and hours."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
