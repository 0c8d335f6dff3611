"""Asks nvidia-smi, which is the reference for every reading."""

import re
from xml.etree import ElementTree

_FORMAT = "--format=csv,noheader,nounits"
_UNKNOWN_FIELD = re.compile(r'Field "(.+?)" is not a valid field')


class SmiError(Exception):
    pass


def _value(text):
    """None for [N/A], [Not Supported] and the like."""
    text = text.strip()
    if text.startswith("[") or text in ("N/A", "-", ""):
        return None
    if re.fullmatch(r"0x[0-9a-fA-F]+|-?[0-9]+", text):
        return int(text, 16 if "x" in text else 10)
    return float(text) if re.fullmatch(r"[0-9]+\.[0-9]+", text) else text


class Smi:
    def __init__(self, call):
        """`call` runs a program to its end."""
        self._call = call
        self._unknown = set()

    def _ask(self, *arguments):
        done = self._call("nvidia-smi", *arguments)
        if done.returncode:
            raise SmiError(f"nvidia-smi ended with {done.returncode}: {(done.stdout + done.stderr).strip()}")
        return done.stdout

    def _rows(self, query, fields, *arguments):
        lines = self._ask(f"--query-{query}={','.join(fields)}", _FORMAT, *arguments).splitlines()
        # Warnings, such as one about a corrupted infoROM, come on stdout too.
        rows = [cells for line in lines if len(cells := line.split(", ")) == len(fields)]
        return [dict(zip(fields, cells, strict=True)) for cells in rows]

    def gpus(self, fields, uuid=None):
        """A row for each card, without the fields that this nvidia-smi is too old for."""
        known = [field for field in dict.fromkeys(("index", "uuid", *fields)) if field not in self._unknown]
        try:
            rows = self._rows("gpu", known, *(("-i", uuid) if uuid else ()))
        except SmiError as error:
            if not (found := _UNKNOWN_FIELD.search(str(error))) or found[1] in self._unknown:
                raise
            self._unknown.add(found[1])
            return self.gpus(fields, uuid)
        # A version such as 595.80 is no number.
        return [{key: text if key == "driver_version" else _value(text) for key, text in row.items()} for row in rows]

    def reading(self, field, uuid):
        return self.gpus([field], uuid)[0][field]

    def processes(self, uuid):
        """MiB by pid, of those that compute."""
        sizes = {}
        for row in self._rows("compute-apps", ("gpu_uuid", "pid", "used_memory"), "-i", uuid):
            pid, mib = _value(row["pid"]), _value(row["used_memory"])
            sizes[pid] = max(filter(None, (mib, sizes.get(pid))), default=mib)  # a sandbox gives all the same pid
        return sizes

    def loads(self, index):
        """Percent of the GPU's time by pid; empty where the card can't tell."""
        try:
            lines = self._ask("pmon", "-i", str(index), "-c", "2").splitlines()
        except SmiError:
            return {}
        header = next((line.split()[1:] for line in lines if line.startswith("#")), [])
        rows = [dict(zip(header, map(_value, line.split()), strict=False)) for line in lines if line[:1] != "#"]
        return {row["pid"]: row["sm"] for row in rows if isinstance(row.get("sm"), int)}

    def constants(self, uuid):
        """The minor number and the slowdown temperature, for which there are no query fields."""
        tags = ElementTree.fromstring(self._ask("-q", "-x", "-i", uuid)).iterfind("gpu//*")
        numbers = {tag.tag: int(found[1]) for tag in tags if (found := re.fullmatch(r"(-?\d+)( C)?", tag.text or ""))}
        slowdown = numbers.get("gpu_temp_slow_threshold")
        # Newer cards give it as the margin that is left when it is reached.
        if numbers.keys() >= {"gpu_temp", "gpu_temp_tlimit", "gpu_temp_slow_tlimit_threshold"}:
            slowdown = numbers["gpu_temp"] + numbers["gpu_temp_tlimit"] - numbers["gpu_temp_slow_tlimit_threshold"]
        return {"minor": numbers.get("minor_number"), "slowdown_c": slowdown}
