"""What looks like a slip in a spec, but may be meant."""

import os
import re
from collections.abc import Iterator

from gputop_lock.base.text import clean
from gputop_lock.batch.sweep.placeholders import names_in_template
from gputop_lock.batch.sweep.spec import Spec

_RELATIVE_PATH = re.compile(r"(?<![^\s=])[\w.][\w./-]*(?!\S)")


def doubts(spec: Spec) -> Iterator[str]:
    for name, text in spec.templates.items():
        if unknown := sorted(set(names_in_template(text)).difference(spec.names)):
            listed = ", ".join(f"{{{each}}}" for each in unknown)
            yield clean(f"template {name}: {listed}: no such value, left as it is")
    if not re.search(r"\b(cd|cp|ln)\s", spec.command):
        for word in _RELATIVE_PATH.findall(spec.command):
            if os.path.normpath(word) not in spec.templates and os.path.isfile(os.path.join(spec.folder, word)):
                yield clean(f"each trial runs in a folder of its own: for {word}, you may want {{spec_dir}}/{word}")
