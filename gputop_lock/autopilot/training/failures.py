"""Recognises the messages with which frameworks report a failure."""

from gputop_lock.autopilot.training.patterns import Pattern
from gputop_lock.model import Finding
from gputop_lock.text import clean

_CUE = Pattern(r"error|memory|nan|nccl|killed|dumped|finite|minimum|fault|infinit")
# What a launcher or a logger puts before a line: "[rank0]: ", "3: ", "(worker pid=7) ".
_PREFIX = r"^(?:\s*+(?:\[[^\]]{0,80}\]:?|\([^)]{0,60}\)|\d{1,5}:)){0,4}\s*+"
_SOURCE_CODE = Pattern(rf'{_PREFIX}(?:file "|raise\b|except\b|if\b|assert\b|print\(|def\b|return\b|#|>)')
_HANDLED = Pattern(
    r"\bwarn(?:ing)?\b|userwarning|\bretry(?:ing)?\b|\bskip|\bignor|\breducing\b|\bhalving\b|\bfalling back|\bfall back"
    r"|\brecover|\bcaught (?!collective|signal|\w+error in)|\btrying (?!to alloc)|\bcontinuing\b|\bnot a failure"
    r"|\b(?:if|unless) |\bin case\b|\bto (?:avoid|prevent)\b|\b(?:may|might|can|could) (?:cause|lead|result|run)|\btip:"
    r"|\bhint:|\bno (?:nan|inf|cuda|nccl|oom|error)|\b0 nan|\bwill\b|\bcheck(?:ing)? for\b|: w "
)
_ADVICE_FOLLOWS = Pattern(r"\. |; ")

_OOM = Pattern(
    r"outofmemoryerror(?::|$)|\b(?:cuda|hip|mps backend|xpu|gpu)(?: runtime)?(?: error| failure)?(?: \(?\d++\)?)?[ :']{1,3}out of memory"
    r"|resourceexhaustederror:|resource[_ ]exhausted: |\boom when allocating|cu(?:blas|dnn)_status_alloc_failed"
    r"|cuda_error_out_of_memory|cudaerrormemoryallocation|\w(?:error|exception): .{0,120}?out of memory"
    r"|(?:^|[\s._])(?:array)?memoryerror(?::|$)|can't allocate memory: you tried|\boom[-_]kill event|out of memory: killed"
    r"|out of memory (?:error on gpu|while trying to alloc|allocating \d)|what\(\): +std::bad_alloc"
)
_AMOUNT = Pattern(r"allocat(?:e|ing) (\d[\d.,]{0,20} ?(?:[kmgt]i?b|bytes))")
_CRASHES = (
    (
        Pattern(r"watchdog caught collective|nccl(?! info)\b.{0,80}?\b(?:timed out|time-?out\b(?! ?[:=(]| is| set| of| \d))"),
        "NCCL time-out: a collective operation never finished",
    ),
    (
        Pattern(r"dataloader worker \(pid.{0,60}?\) (?:is killed|exited unexp)|bus error encountered in worker"),
        "a DataLoader worker was killed",
    ),
    (Pattern(r"\bnccl error\b(?! handl)|nccl(?:system|internal|remote|unhandledcuda)error|distbackenderror:"), "NCCL error"),
    (
        Pattern(r"\b(?:cuda|hip|cudnn|cublas)(?: runtime)? error(?: \(\d++\) ?| \d++)?: ?(?!no error)(?P<cause>[^.\n]{1,80})"),
        "CUDA error",
    ),
    (Pattern(r"error.{0,200}?(?P<cause>cuda_error_(?:illegal|launch|ecc|assert)\w++|cudaerror(?:illegal|launch)\w++)"), "CUDA error"),
    (Pattern(r"segmentation fault(?: +\(core dumped\)|$)|fatal python error: (?:segm|abort|bus)|\(core dumped\)"), "the process crashed"),
    (Pattern(r"childfailederror:|processexitedexception:"), "a worker process failed"),
)
_ANOMALY = Pattern(r"(?i)function '(\w{1,80})' returned nan values")
_NOT_FINITE = Pattern(
    r"\b(?:nan|inf|infinite|non-?finite)s?(?: (?:or|and) (?:nan|inf)s?|/inf)?(?: training)? loss(?:es)?(?: value)?"
    r"(?: (?:was |is )?(?:detected|encountered|found|during|at)\b|[.!,]|$)"
    r"|\bloss (?:is|was|became|becomes|went|turned|has become|diverged to) (?:nan|inf|infinite|not finite|non-?finite)\b"
    r"|\b(?:nan|inf)s?(?: values?)? (?:detected |encountered |found )?in (?:the |local |forward |training ){0,3}loss"
    r"|(?:error|exception)\b[^:]{0,20}: .{0,160}?(?:\bnans?\b|non-?finite|not finite)"
    r"|loss scale already at minimum|minimum loss scale reached|invalid loss, terminating"
)
_PLACE = Pattern(r"(?i)\b(?:layer|module|output of|parameter) ['\"`]?([a-z_]\w{0,60}(?:\.\w{1,40}){1,8}|[a-z_]{1,30}\d\w{0,30})")
_EXCEPTION = Pattern(rf"{_PREFIX}((?:\w++\.){{0,8}}\w{{0,60}}(?:Error|Exception)(?:: .*|$))")
_KILLED = Pattern(r"^(?:.{0,200}?: line \d++: +\d++ )?(Killed|Segmentation fault|Bus error|Aborted)(?:$|  | \()")


def read_failure(line: str, lowered: str) -> Finding | None:
    """The failure that a line reports. A NaN's message is its place, or empty: the caller knows the step."""
    if not _CUE.re.search(lowered) or _SOURCE_CODE.re.match(lowered):
        return None
    for failure, end in _candidates(line, lowered):
        # A fatal message goes on with advice ("If reserved memory is large..."), which says nothing of its handling.
        advice = _ADVICE_FOLLOWS.re.search(lowered, end) if _EXCEPTION.re.match(line) else None
        if not _HANDLED.re.search(lowered, 0, advice.start() if advice else len(lowered)):
            return failure
    return None


def read_last_words(line: str) -> Finding | None:
    """A failure that counts only as the last line of the output, since a program can catch it and go on."""
    found = _EXCEPTION.re.match(line) or _KILLED.re.match(line)
    return Finding("crash", clean(found[1], 120)) if found else None


def _candidates(line: str, lowered: str) -> list[tuple[Finding, int]]:
    """At most one failure, and where on the line its words end."""
    if found := _OOM.re.search(lowered):
        amount = _AMOUNT.re.search(lowered)
        size = f": tried to allocate {line[amount.start(1) : amount.end(1)]}" if amount else ""
        return [(Finding("oom", clean(f"out of memory{size}")), found.end())]
    for pattern, message in _CRASHES:
        if found := pattern.re.search(lowered):
            cause = f": {line[found.start('cause') : found.end('cause')].strip()}" if found.lastgroup else ""
            return [(Finding("crash", clean(message + cause)), found.end())]
    if found := _ANOMALY.re.search(line):
        return [(Finding("nan", found[1]), found.end())]
    if found := _NOT_FINITE.re.search(lowered):
        place = _PLACE.re.search(line)
        return [(Finding("nan", place[1] if place else ""), found.end())]
    return []
