"""The table of passes and differences, printed as it grows."""

from collections import Counter

PASS, DIFFERS, SKIPPED = "pass", "DIFFERS", "skipped"


class Table:
    def __init__(self, path):
        self.rows, self._path, self._section = [], path, ""
        path.write_text("")

    def say(self, line):
        print(line, flush=True)
        with self._path.open("a") as file:
            file.write(line + "\n")

    def begin(self, section):
        self._section = section
        self.say(f"\n{section}")

    def _add(self, verdict, check, seen):
        self.rows.append({"section": self._section, "check": check, "verdict": verdict, "seen": seen})
        self.say(f"  {verdict:<8} {check:<48} {seen}".rstrip())

    def check(self, check, holds, seen=""):
        self._add(PASS if holds else DIFFERS, check, seen)

    def skip(self, check, why):
        self._add(SKIPPED, check, why)

    @property
    def counts(self):
        return Counter(row["verdict"] for row in self.rows)
