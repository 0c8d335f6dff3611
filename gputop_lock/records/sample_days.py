"""A user's samples of one day, as series of bits: one bit for each slot, the day's first slot lowest."""

import zlib
from binascii import a2b_base64, b2a_base64
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import Folder
from gputop_lock.base.folders import Folders
from gputop_lock.records import usage_folder
from gputop_lock.records.usage_folder import LATEST_SAMPLES, MAX_LATEST_BYTES, SAMPLES_FORMAT, SLOT_SECONDS, day_name

KIND = "samples"
DAY = 86400
ACTIVITIES = "busy", "idle", "unknown"
NOBODY_KNOWN = -1
_SERIES_BYTES = DAY // SLOT_SECONDS // 8
_MOST_SERIES, _MOST_GPUS, _MAX_FILE_BYTES = 2048, 256, 4 << 20

# By a GPU's UUID, its label at the time, and an activity or the uid of one who used it outside the lock.
Series = dict[tuple[str, str, str | int], int]


def series_by_day(lines: bytes) -> dict[int, Series]:
    """Of the lines of the latest samples. Days count from the epoch."""
    days: defaultdict[int, Series] = defaultdict(dict)
    for fields in map(Fields.parse, lines.splitlines()):
        if (at := fields.whole("at")) is None or at > 2**33 or fields.whole("gpulock") != SAMPLES_FORMAT:
            continue
        series, bit = days[at // DAY], 1 << at % DAY // SLOT_SECONDS
        for uuid, entry in islice(fields.table("gpus").raw.items(), _MOST_GPUS):
            match entry:
                case [str(label), activity, list(uids), *_] if activity in ACTIVITIES:
                    for what in (activity, *(NOBODY_KNOWN if uid is None else uid for uid in uids)):
                        if _is_subject(what) and ((key := (uuid, label, what)) in series or len(series) < _MOST_SERIES):
                            series[key] = series.get(key, 0) | bit
    return days


def _is_subject(what: object) -> bool:
    return what in ACTIVITIES or (type(what) is int and NOBODY_KNOWN <= what < 2**32)


def encode_day(series: Series) -> bytes:
    keys = list(series)[:_MOST_SERIES]
    # A small window and little memory, since a job's keeper does this.
    packer = zlib.compressobj(wbits=12, memLevel=5)
    packed = packer.compress(b"".join(series[key].to_bytes(_SERIES_BYTES, "little") for key in keys)) + packer.flush()
    return compact({"gpulock": SAMPLES_FORMAT, "series": keys, "bits": b2a_base64(packed, newline=False).decode()})


def decode_day(content: bytes) -> Series:
    """Empty for a damaged file."""
    fields = Fields.parse(content)
    keys = fields.items("series", _MOST_SERIES) if fields.whole("gpulock") == SAMPLES_FORMAT else []
    try:
        bits = zlib.decompressobj().decompress(a2b_base64(fields.raw["bits"]), len(keys) * _SERIES_BYTES + 1)
    except (KeyError, TypeError, ValueError, zlib.error):
        return {}
    series: Series = {}
    for key, at in zip(keys, range(0, len(bits), _SERIES_BYTES), strict=False):
        if type(key) is list and len(key) >= 3 and type(key[0]) is type(key[1]) is str and _is_subject(key[2]):
            series[key[0], key[1], key[2]] = int.from_bytes(bits[at : at + _SERIES_BYTES], "little")
    return series


def file_of(day: int) -> str:
    return f"{KIND}-{day_name(day * DAY)}.json"


def _read_day(usage: Folder, name: str) -> Series:
    return decode_day(read[0]) if (read := usage.read(name, _MAX_FILE_BYTES)) else {}


def add_to_days(usage: Folder, lines: bytes) -> None:
    """Adds the latest samples to the files of their days. Raises OSError."""
    for day, new in series_by_day(lines).items():
        old = _read_day(usage, file_of(day))
        usage_folder.write(usage, file_of(day), encode_day(old | {key: old.get(key, 0) | new[key] for key in new}))
        if not old:
            usage_folder.prune(usage, KIND)


def sampled_days(folders: Folders, since: float, until: float) -> Iterator[tuple[int, list[Series]]]:
    """Each day of the period that anyone has sampled, oldest first, with all that was recorded of it."""
    latest: defaultdict[int, list[Series]] = defaultdict(list)
    holding: defaultdict[str, list[Folder]] = defaultdict(list)
    for _, folder in folders.everyones_records():
        usage = folder / usage_folder.NAME
        # First, the way in which samples travel, so that none slips by while its owner passes it on.
        read = usage.read(LATEST_SAMPLES, MAX_LATEST_BYTES)
        for day, series in series_by_day(read[0] if read else b"").items():
            latest[day].append(series)
        for name in usage.names():
            holding[name].append(usage)
    for day in range(int(since // DAY), int(until // DAY) + 1):
        name = file_of(day)
        if recorded := [*(_read_day(usage, name) for usage in holding.get(name, ())), *latest.get(day, ())]:
            yield day, recorded
