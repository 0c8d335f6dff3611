"""Reads the comments `# gpu`, `# gpu 8g` and `# nogpu`."""

import re
from typing import NamedTuple

from gputop_lock.base.units import parse_size
from gputop_lock.errors import UsageError

# Prose may follow a size or some punctuation. "# gpu is busy" and "# gpu 0 is busy" are only prose.
_GPU = r"""(?ix) \#+\s* gpu
    (?: [\s:=]+ (?P<size> [0-9.]+ \s? [kmgt](?:i?b)? \b | [0-9.]+ (?=\s*(?:$|[-(,;\#])) )
      | \s* (?: $ | [(,;:\#] ) | \s+ -
    )"""


class Marker(NamedTuple):
    gpu: bool
    need_mib: int | None = None


def read_marker(comment: str) -> Marker | None:
    comment = comment[:200].strip()
    if re.match(r"(?i)#+\s*no-?gpu\b", comment):
        return Marker(False)
    if not (found := re.match(_GPU, comment)):
        return None
    try:
        return Marker(True, parse_size(found["size"] or 0) or None)
    except UsageError:
        return Marker(True)
