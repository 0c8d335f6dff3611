"""Recognises the messages with which frameworks report a failure."""

from gputop_lock.autopilot.training.patterns import Pattern
from gputop_lock.base.masking import mask_message
from gputop_lock.base.text import clean
from gputop_lock.model import Finding

_CUE = Pattern(r"error|exception|of memory|nan|nccl|killed|dumped|finite|minimum|invalid loss")
# What a launcher or a logger puts before a line: "[rank0]: ", "3: ", "(worker pid=7) ".
_PREFIX = r"^(?:\s*+(?:\[[^\]]{0,80}+\]:?|\([^)]{0,60}+\)|\d{1,5}:)){0,4}\s*+"
_SOURCE_CODE = Pattern(rf'{_PREFIX}(?:file "|raise\b|except\b|assert\b|print\(|def\b|return\b|logg\w++\.|#|>)')
_HANDLED = Pattern(
    r"\b(?:retry(?:ing)?\b(?! later| failed)|skip(?:ping|ped)?\b(?! it| *+[:=])"
    r"|ignoring|ignored|halving|fall(?:ing)? back"
    r"|(?<!try )(?<!consider )(?:reducing|lowering)|recovering|to recover|trying (?!to alloc)|continuing|not a failure)"
)
# These count only up to the end of the failure's own sentence, since a fatal message goes on with advice.
_SUPPOSED = Pattern(
    r"\b(?:(?:if|unless|will) |(?:stop|abort|terminate|raise|exit)s? (?:on|when) |in case"
    r"|to (?:avoid|prevent)|(?:may|might|can|could) (?:cause|lead|result|run)|tip:"
    r"|hint:|(?:no|0) (?:nan|inf|cuda|nccl|oom|error)|check(?:ing)? for\b"
    r"|caught (?!collective|signal|\w{1,40}error in)|cuinit)"
)
# Words that turn a failure's name into a flag, a count of none, or the name of a test.
_DENIED = Pattern(r"[:=?] *+(?:false|no|none|0)\W*+$|\S*+ (?:passed|xfail)\b")
_SENTENCE_END = Pattern(r"[.;] |$")
_NOT_FATAL = Pattern(r"warning|\bwarn\b|\d: [wi] |^[wi]\d{4} ")

_OOM = Pattern(
    r"outofmemoryerror(?::|$)|(?:^|[\s.])(?:_array)?memoryerror(?::|$)|resourceexhaustederror:|resource[_ ]exhausted: "
    r"|\b(?:cuda|hip|mps backend|xpu|gpu)(?: runtime)?(?: error| failure)?(?: \(?\d{1,4}\)?)?[ :']{1,3}out of memory"
    r"|(?:\werror|exception|failed): .{0,120}?out of memory(?! [a-z]++s\b)|^out of memory$"
    r"|out of memory (?:error on gpu|while trying to alloc|allocating \d)|\boom when allocating"
    r"|(?:\werror|exception)\b.{0,120}?(?:cannot|failed to) allocate memory(?! in static)|std::bad_alloc$"
    r"|\bcu[a-z]{3,6}_(?:status_)?alloc_failed|cuda_error_out_of_memory|cudaerrormemoryallocation"
    r"|can't allocate memory: you tried|\boom[-_]kill event|out of memory: killed|no executable batch size found"
)
_AMOUNT = Pattern(r"allocat(?:e|ing) (\d[\d.,]{0,20}+ ?(?:[kmgt]i?b|bytes))")
_WORKER_FAILED = "a worker process failed"
_CRASHES = (
    (
        "NCCL time-out: a collective operation never finished",
        Pattern(
            r"watchdog (?:caught collective|got stuck)|nccl(?! info)\b.{0,80}?\btimed out"
            r"|\werror: .{0,40}?nccl.{0,40}?timeout"
        ),
    ),
    (
        "a DataLoader worker was killed",
        Pattern(r"dataloader worker \(pid.{0,60}?\) (?:is killed|exited unexp)|bus error encountered in worker"),
    ),
    (
        "NCCL error",
        Pattern(
            r"\bnccl error(?: in\b|:| \d)|nccl(?:system|internal|remote|unhandledcuda)error|distbackenderror:"
            r"|nccl communicator was aborted"
        ),
    ),
    (
        "CUDA error",
        Pattern(
            r"\b(?:cuda|hip|cudnn|cublas)(?: runtime| driver)? error(?: ?\(\d{1,4}\) ?| \d{1,4})?[:,] ?+"
            r"(?!none|(?:cuda)?success)(?=[a-z])([^.]{1,80})"
            r"|(cuda_error_(?:illegal|launch|ecc|assert)\w{0,40}|an illegal memory access was encountered)"
        ),
    ),
    ("the process crashed", Pattern(r"fatal python error: (?:segm|abort|bus)|\(core dumped\)|check failed: error")),
    (_WORKER_FAILED, Pattern(r"childfailederror:|processexitedexception:|exits with return code = -?[1-9]")),
)
_ANOMALY = Pattern(r"(?i)function '?(\w{1,80}+)'? returned nan values")
_NOT_FINITE = Pattern(
    r"\b(?:nan|inf|non-?finite)s?(?: (?:or|and) (?:nan|inf)s?|/inf)?(?: training)? loss(?:es)?(?: value)?"
    r"(?: (?:was |is )?(?:detected|encountered|found|during|at)\b|[.!,]|$)"
    r"|\bloss (?:is|became|becomes|went|turned|has become|(?:diverged|exploded) to) "
    r"(?:nan|inf|infinite|not finite|non-?finite)\b"
    r"|\bnans?(?:/inf| or inf)?(?: values?)? (?:detected |encountered |found )?in "
    r"(?:the |local |forward |training ){0,3}(?:loss|layer|module|output of)|detected inf/nan during"
    r"|(?:[a-z]error|exception): (?=.{0,200}?(?:loss|grad|tensor|logit|activation|output|input|weight|invalid value))"
    r".{0,160}?(?:\bnans?\b(?![ _]count|-free| ?[:=]? 0)|non-?finite|not finite)"
    r"|(?<![:=] )(?<!=)\bnans?\b.{0,40}?[,.;:!] (?:stop(?:ping)? training|stopping|aborting|terminating|exiting)\b"
    r"|\bnans? (?:detected|encountered) at (?:step|iter|epoch|batch)"
    r"|loss scale already at minimum|minimum loss scale reached|invalid loss, terminating"
)
_NAN_TENSOR = Pattern(r"[\[,] *+nan[,\]]")
_PLACE = Pattern(
    r"(?i)\b(?:layer|module|output of|parameter):? ['\"`]?([a-z_]\w{0,60}+(?:\.\w{1,40}+){1,8}|[a-z_]{0,30}+\d\w{0,30})"
)

_LAST_WORDS = Pattern(
    rf"{_PREFIX}(?:((?:\w{{1,60}}+\.){{0,8}}\w{{1,60}}(?:Error|Exception)(?:\(\w++\))?(?:: .*|$)"
    r"|Exception: .*|StopIteration$)"
    r"|(terminate called .*|srun: error: .*|mpirun noticed that .*)"
    r"|(?:.{0,200}?: line \d++: ++\d++ )?(Killed|Segmentation fault|Bus error|Aborted)(?:$|  | \())"
)
# What can still follow a fatal error: the rest of its message, and the farewells of loggers, bars and launchers.
_AFTERMATH = Pattern(
    rf"\s|$|wandb:|{_PREFIX}\[?[WE]\d{{3,4}} |.{{0,80}}?%\|"
    r"|(?:Set|Compile with|For debugging|See) |tensor\("
    r"|.{0,200}?\b(?:\w{0,30}Warning: |WARN(?:ING)?\b)"
)
# Python prints an uncaught exception from the program's first frame, and a caught one from the frame that caught it.
_FIRST_FRAME = Pattern(rf'{_PREFIX}File ".*", line \d++, in (?:<module>|_run_module_as_main)$')
_RANK = Pattern(r"^(?:\[\w{1,20}+\]|\d{1,5}+): ")
_EXCEPTION = Pattern(r"(?!.*(?:Interrupt|Exit|Quit|Warning)\b)(?:\w++\.)*[A-Z]\w++(?::.*|$)")
_TRAINS = Pattern(r"(?i)(?:loss|step|iter|epoch|acc)\w*+\W{1,4}\d")
_ENDS_WELL = Pattern(r"(?i)\b(?:done|finished|completed?|success)|Interrupt")
_BAR_COUNT = Pattern(r"%\|[^|]{0,300}+\| *+([^/ ]{1,20}+)/(\S{1,20}+)")
# What a batch script or its scheduler prints once the program has ended, however it did.
_EPILOGUE = Pattern(
    r"(?i)\W{0,80}+(?:(?:slurm )?job\b(?!.*success)|(?:end|finish)\w{0,3}+(?: (?:at|on|time|date)\b|:)"
    r"|(?:real|user|sys)\s++\d|(?:mon|tue|wed|thu|fri|sat|sun),? .{0,20}?\d\d:\d\d|$)"
)
_LONGEST_MESSAGE = 20  # lines that are no known aftermath
_INTERRUPT = Pattern(rf"{_PREFIX}(?:KeyboardInterrupt\b|[\w.]*SignalException: .* got signal: 2$)")
_BY_LAUNCHER = Pattern(rf"{_WORKER_FAILED}|ChildFailedError|SignalException|ProcessExitedException|srun: error")
_BAD_CODE = Pattern(rf"{_PREFIX}((?:Syntax|Indentation|Tab|ModuleNotFound)Error.*|ImportError: cannot import .*)")
# How a shell, an interpreter or a parser of arguments gives up, without a traceback.
_COMPLAINT = Pattern(
    r"(?:(?:\S{1,200}+ ){0,3}?\S{1,200}: )?(?i:error|fatal): (?![\d.]++%?(?:$|[ ,]))\S|g?make(?:\[\d++\])?: \*\*\* No "
    r"|\S{1,200}: (?:can't open file|No module named|Error |.{0,200}?(?:command not found|syntax error))"
    r"|\S{1,200}: .{0,300}?: (?:not found|No such file or directory|Permission denied|Is a directory|unbound variable"
    r"|No space left on device|Disk quota exceeded|cannot execute.*)$"
)
_MAKES_SUMMARY = Pattern(r"g?make(?:\[\d++\])?: (?:\*\*\* \[|Leaving )")
_PROGRAMS_FOLDER = Pattern(r"^/\S*/(?=[^/\s:]++: )")


def read_failure(line: str, lowered: str) -> Finding | None:
    """The failure that a line reports. A NaN's message is its place, or empty: the caller knows the step."""
    if not _CUE.re.search(lowered) or _SOURCE_CODE.re.match(lowered):
        return None
    failure, end = _find(line, lowered)
    if failure is None or _HANDLED.re.search(lowered) or _DENIED.re.match(lowered, end):
        return None
    sentence = _SENTENCE_END.re.search(lowered, end)
    said = lowered[: sentence.start()] if sentence else lowered
    if _SUPPOSED.re.search(said) or (failure.kind != "nan" and _NOT_FATAL.re.search(said)):
        return None
    return failure


def read_last_words(lines: list[str]) -> Finding | None:
    """An error that ends the output. Anywhere else it proves nothing: a program can catch it and go on."""
    at = _last_error(lines)
    if at is None or _HANDLED.re.search(lines[at].lower()):
        at = _uncaught_exception(lines)
    if at is None or read_interrupt(lines[at]):
        return None
    message = "\n".join(lines[at:]).lower()  # its later lines can name the cause
    if _OOM.re.search(message):
        return Finding("oom", "out of memory")
    if _NAN_TENSOR.re.search(message):
        return Finding("nan", "")
    found = _LAST_WORDS.re.match(lines[at])
    return Finding("crash", _quoted(found[found.lastindex or 0] if found else lines[at]))


def read_complaint(lines: list[str]) -> str:
    """A last line that says why a program gave up. It proves no failure, and only explains one."""
    for line in reversed(lines):
        if _COMPLAINT.re.match(line):
            return _quoted(_PROGRAMS_FOLDER.re.sub("", line))
        if not (_is_aftermath(line) or _MAKES_SUMMARY.re.match(line)):
            break
    return ""


def read_bad_code(line: str) -> Finding | None:
    """An error that a program meets as it loads, and so cannot follow from an earlier failure of the same run."""
    found = _BAD_CODE.re.match(line) if "Error" in line else None
    return Finding("crash", _quoted(found[1])) if found else None


def read_interrupt(line: str) -> bool | None:
    """Whether the line's exception is a Ctrl-C. None if it has no exception, or only a launcher's."""
    if "Interrupt" not in line and "Error" not in line and "Exception" not in line:
        return None
    if _INTERRUPT.re.match(line):
        return True
    return False if _LAST_WORDS.re.match(line) and not _BY_LAUNCHER.re.search(line) else None


def is_launchers(failure: Finding) -> bool:
    """Whether it says only that a launcher's workers ended, which they also do on Ctrl-C."""
    return bool(_BY_LAUNCHER.re.search(failure.message))


def _quoted(line: str) -> str:
    """A job's own words, as colleagues may read them."""
    return clean(mask_message(line), 120)


def _last_error(lines: list[str]) -> int | None:
    """The place of an error that only its aftermath follows."""
    at = len(lines)
    while (at := at - 1) >= 0:
        if _LAST_WORDS.re.match(lines[at]):
            begun = max((start for start in range(at) if "Traceback (most" in lines[start]), default=0)
            if _is_ignored(lines, begun):
                at = begun - 1
                continue
            return at
        if not _is_aftermath(lines[at]):
            break
    return None


def _uncaught_exception(lines: list[str]) -> int | None:
    """The place of the last traceback's exception, whatever its name, if the program did not catch it."""
    begun = max((at for at, line in enumerate(lines[:-2]) if "Traceback (most" in line), default=None)
    if begun is None or not _FIRST_FRAME.re.match(lines[begun + 1]) or _is_ignored(lines, begun):
        return None
    for at in range(begun + 2, len(lines)):
        line = _RANK.re.sub("", lines[at])
        if not line[:1].isspace():
            rest = [each for each in lines[at + 1 :] if not _is_aftermath(each)]
            if _stops_a_bar(lines, begun):  # steps after it were in stdout's buffer, which is written at exit
                rest = [each for each in rest if not _TRAINS.re.search(each)]
            goes_on = any(_TRAINS.re.search(each) or _ENDS_WELL.re.search(each) or read_bad_code(each) for each in rest)
            return at if len(rest) <= _LONGEST_MESSAGE and not goes_on and _EXCEPTION.re.match(line) else None
    return None


def _stops_a_bar(lines: list[str], traceback: int) -> bool:
    """Whether a traceback follows an unfinished bar that never moves again."""
    bar = _BAR_COUNT.re.search(lines[traceback - 1]) if traceback else None
    later = filter(None, map(_BAR_COUNT.re.search, lines[traceback:]))
    return bar is not None and bar[1] != bar[2] and all(frame.groups() == bar.groups() for frame in later)


def _is_aftermath(line: str) -> bool:
    return bool(_AFTERMATH.re.match(line) or _EPILOGUE.re.match(line))


def _is_ignored(lines: list[str], traceback: int) -> bool:
    """Whether a traceback is one of Python's complaints while it shuts down."""
    return traceback > 0 and "Exception ignored" in lines[traceback - 1]


def _find(line: str, lowered: str) -> tuple[Finding | None, int]:
    """A failure, and where on the line its words end."""
    if found := _OOM.re.search(lowered):
        amount = _AMOUNT.re.search(lowered)
        size = f": tried to allocate {line[amount.start(1) : amount.end(1)]}" if amount else ""
        return Finding("oom", clean(f"out of memory{size}")), found.end()
    for message, pattern in _CRASHES:
        if found := pattern.re.search(lowered):
            cause = f": {line[slice(*found.span(found.lastindex))].strip()}" if found.lastindex else ""
            return Finding("crash", clean(message + mask_message(cause))), found.end()
    if found := _ANOMALY.re.search(line):
        return Finding("nan", found[1]), found.end()
    if found := _NOT_FINITE.re.search(lowered):
        place = _PLACE.re.search(line)
        return Finding("nan", place[1] if place else ""), found.end()
    return None, 0
