import json
import re
import shlex
from pathlib import Path


def test_the_manuals_examples(machine):
    manual = (Path(__file__).parents[2] / "docs/agents.md").read_text()
    examples = re.findall(r"^\$ (gpulock check .*)\n((?:[^$`].*\n)+)", manual, re.MULTILINE)
    assert len(examples) == 2
    for command, output in examples:
        done = machine.call(*shlex.split(command))
        assert (done.returncode, done.stdout) == (0, output)


def test_json_has_indexes_as_numbers_and_uuids_as_text(machine):
    done = machine.gpulock("check", "--json", "-", input="CUDA_VISIBLE_DEVICES=2,GPU-8f3a ./a # gpu 512m")
    expected = {"gpu": True, "why": "the marker # gpu", "need_mib": 512, "devices": [2, "GPU-8f3a"]}
    assert json.loads(done.stdout) == expected


def test_the_file_and_line_that_decided_are_given(machine):
    (machine.work / "main.py").write_text("import jax\njax.numpy.ones(3)\n")
    answer = json.loads(machine.gpulock("check", "--json", "python main.py").stdout)
    assert (answer["file"], answer["line"]) == (str(machine.work / "main.py"), 2)
    assert answer["why"] == "main.py:2: code that calls jax.numpy.ones"
