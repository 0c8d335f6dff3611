"""Puts a line's GPU commands under `gpulock run`, changing nothing else about it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.guard import tables
from gputop_lock.guard.asks import Ask, ask_for
from gputop_lock.guard.classify import Classification, classify
from gputop_lock.guard.classify.hints import ALL, GpuHints, combine
from gputop_lock.guard.classify.line import Step
from gputop_lock.guard.project import Project
from gputop_lock.guard.shell import wrappers
from gputop_lock.guard.shell.words import (
    Word,
    assignment,
    can_requote,
    decode,
    encode,
    is_literal,
    program_name,
    requote,
)
from gputop_lock.guard.tables import VISIBLE

MAX_ARGUMENT_BYTES = 128 * 1024 - 1  # Linux's limit


class Setting(NamedTuple):
    command: Sequence[str]  # `gpulock run`, with the options that all of a line's jobs share
    inherited: str | None = None  # CUDA_VISIBLE_DEVICES as the line starts
    gpu_count: int = 0  # 0 if unknown
    project: Project | None = None


class Rewrite(NamedTuple):
    line: str
    asks: list[Ask]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str
    asks: list[Ask]


def rewrite(line: str, classified: Classification, setting: Setting) -> Rewrite | None:
    """None if the line can't be wrapped safely."""
    source = encode(line)
    if not classified.complete or "\0" in line or decode(source) != line:
        return None
    if any(step.program == "unset" and VISIBLE in _texts(step) for step in classified.steps):
        setting = setting._replace(inherited=None)
    by_job = [_in_place(job, source, setting) for job in classified.jobs]
    if any(job.program == "tmux" and not edits for job, edits in zip(classified.jobs, by_job, strict=True)):
        return None  # a lock around tmux would end before the job starts
    edits = [edit for each in by_job for edit in each]
    needs_profile = any(
        step.program in tables.PROFILE_FUNCTIONS for step in classified.steps if not step.decision.hints
    )
    if not all(by_job) or not classified.sound or (_compete(classified) and not needs_profile):
        return _as_a_whole(line, classified, setting) if len(source) <= MAX_ARGUMENT_BYTES else None
    pieces, done = [], 0
    for edit in sorted(edits):
        pieces += [source[done : edit.start], encode(edit.text)]
        done = edit.end
    return Rewrite(decode(b"".join([*pieces, source[done:]])), [ask for edit in edits for ask in edit.asks])


def _texts(step: Step) -> list[str]:
    return [word.text for word in step.command.words]


def _classify(inner_line: str, job: Step, setting: Setting) -> Classification:
    return classify(inner_line, project=setting.project if job.folder else None, folder=job.folder)


def _hints(job: Step) -> GpuHints:
    return job.decision.hints or GpuHints()


def _prefix(job: Step, ask: Ask, setting: Setting, last: str = "--") -> str:
    why = re.sub(r"[^\w .,:=#/+-]", "", job.decision.why, flags=re.ASCII)[:80]  # safe even inside backquotes
    return " ".join(map(requote, [*setting.command, *ask.options, f"--why={why}", last])) + " "


def _compete(classified: Classification) -> bool:
    """Whether jobs run at the same time and may mean the same GPU. Under locks of their own, one would be refused."""
    jobs = classified.jobs
    sent_off = {text for step in classified.steps if step.command.place.background for text in _texts(step)} - {""}
    places = [job.command.place for job in jobs]
    pipelines = [place.pipeline for place in places if place.pipeline]
    repeated = [job for job in jobs if (at := job.command.place).background and (at.in_loop or at.function)]
    repeated += [job for job in jobs if job.command.place.function in sent_off]
    last_overlaps = len(jobs) > 1 and places[-1].background and places[-1].subshells
    if not (
        len(set(pipelines)) < len(pipelines) or repeated or last_overlaps or any(at.background for at in places[:-1])
    ):
        return False
    stated = [_hints(job).visible or ",".join(_hints(job).ordinals) for job in (*jobs, *repeated)]
    ids = [device for listed in stated if is_literal(listed) for device in listed.split(",")]
    return "" in stated or len(set(ids)) < len(ids)


def _as_a_whole(line: str, classified: Classification, setting: Setting) -> Rewrite:
    hints = combine([_hints(job) for job in classified.jobs])
    ask = ask_for(hints, None, setting.inherited, setting.gpu_count)
    if not ask.known:  # the variable is set only inside
        ask = Ask(ALL, keep_visible=True, visible=setting.inherited)
    return Rewrite(_prefix(classified.jobs[0], ask, setting, "-c") + requote(line), [ask])


def _in_place(job: Step, source: bytes, setting: Setting) -> list[_Edit]:
    """Empty if the job can't be wrapped where it stands."""
    words, texts = job.command.words, _texts(job)
    at = _command_start(texts)
    if at == len(words) or not job.program:
        return []
    ask = ask_for(_hints(job), job.visible, setting.inherited, setting.gpu_count)
    if program_name(texts[at]) == "tmux":
        return _in_tmux(job, words[at:], ask._replace(detached=False), setting)
    if texts[at] in ("eval", "trap") and (found := wrappers.script_words(texts[at:])):
        rest = words[at + found :]
        if rest and job.visible is None and (texts[at] == "trap" or len(rest) == 1):
            return _inside(rest[0], job, setting)
    if texts[at] in tables.BUILTINS:
        return []
    if ask.known and _would_disturb_gpulock(words[:at], source):
        return [_Edit(words[0].start, words[0].start, _prefix(job, ask, setting) + "env ", [ask])]
    return [_Edit(words[at].start, words[at].start, _prefix(job, ask, setting), [ask])]


def _in_tmux(job: Step, words: Sequence[Word], ask: Ask, setting: Setting) -> list[_Edit]:
    """The lock goes inside each pane. Where a pane's line is known only when it runs, it is locked as a whole."""
    texts = [word.text for word in words]
    payloads = wrappers.tmux_payloads(texts)
    chosen = [each for each in payloads if _classify(" ".join(texts[each.start : each.end]), job, setting).gpu]
    chosen = chosen or payloads[-1:]
    edits = []
    for start, end, typed in chosen:
        word, is_line = words[start], end == start + 1
        inside = _inside(word, job, setting) if is_line else []
        if typed and not inside:
            return []
        agrees = is_literal(word.text) or any(each.options == ask.options for edit in inside for each in edit.asks)
        if not typed and (job.visible is not None or not agrees):  # the outer line's variables name its devices
            inside = []
        edits += inside or [_Edit(word.start, word.start, _prefix(job, ask, setting, "-c" if is_line else "--"), [ask])]
    return edits


def _command_start(texts: Sequence[str]) -> int:
    """Past the assignments, keywords and detaching wrappers, which stay in front of gpulock."""
    at = 0
    while at < len(texts):
        following = texts[at + 1] if at + 1 < len(texts) else "-"
        if texts[at] in ("time", "command") and following == "-p":
            at += 2
        elif assignment(texts[at]) or (texts[at] in ("time", "exec", "command", "coproc") and following[:1] != "-"):
            at += 1
        elif program_name(texts[at]) in tables.DETACHERS and (found := wrappers.inner_start(texts[at:])):
            at += found
        else:
            break
    return at


def _would_disturb_gpulock(front: Sequence[Word], source: bytes) -> bool:
    """gpulock is a Python program too. Such assignments move behind it, if `env` would read them the same way."""
    return any(word.text.startswith(("PYTHON", "LD_", "HOME=", "XDG_", "GPULOCK_DIR=")) for word in front) and all(
        re.fullmatch(rb"""\w+=(?:[\w./:,~=+-]|'[^']*'|"[^"$`\\]*")*""", source[word.start : word.end]) for word in front
    )


def _inside(word: Word, job: Step, setting: Setting) -> list[_Edit]:
    """Rewrites a word that is itself a line, for tmux or a builtin to run later."""
    if not can_requote(word.text):
        return []
    classified = _classify(word.text, job, setting)
    if not classified.gpu and is_literal(word.text):  # the outer line's marker or a pattern chose it
        classified = _classify(f"{word.text}\n# gpu", job, setting)
    inner = rewrite(word.text, classified, setting) if classified.gpu else None
    if not inner or (
        not is_literal(word.text) and not all(map(is_literal, (o for a in inner.asks for o in a.options)))
    ):
        return []
    return [_Edit(word.start, word.end, requote(inner.line), inner.asks)]
