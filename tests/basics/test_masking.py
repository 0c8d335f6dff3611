import shlex

import pytest

from gputop_lock.base.masking import mask_argv, mask_line


@pytest.mark.parametrize(
    "line",
    [
        "serve --hf-token S3 --port 1",
        "serve --hf_token=S3",
        "serve --apiKey 'S3 S3' x",
        'serve --password "S3 \\" S3"',
        "serve -password S3",
        "HF_TOKEN=S3 python a.py",
        "env AWS_SECRET_ACCESS_KEY='S3 S3' a",
        "PGPASSWORD=S3 psql",
        "train wandb.api_key=S3",
        "docker run -e WANDB_API_KEY=S3 image",
        "docker run --env=HF_TOKEN=S3 image",
        "bash -c 'export SECRET_KEY_BASE=S3; serve --token S3'",
        "git clone https://me:S3@example.org/x",
        "curl 'https://example.org/x?a=1&token=S3'",
        "curl -H 'Authorization: Bearer S3' x",
        """serve --config '{"api_key": "S3"}'""",
    ],
)
def test_secrets_are_masked(line):
    for masked in (mask_line(line), mask_argv(shlex.split(line))):
        assert "S3" not in masked and "***" in masked


@pytest.mark.parametrize(
    "line",
    [
        "serve --max-tokens 100 --tokenizer gpt2 --max_new_tokens=5",
        "TOKENIZERS_PARALLELISM=false train --monkey 1 --keypoints 17",
        "serve --token-file /x --password-stdin --use-auth-token --port 1",
        "train --pad-token-id 0 --num-key-value-heads 8 --max-token-len 5",
        "echo key value",
    ],
)
def test_what_only_sounds_like_a_secret_stays(line):
    assert mask_line(line) == mask_argv(shlex.split(line)) == line


def test_only_the_value_goes():
    assert mask_line("A_KEY=x run --token y --lr 3 | tee log") == "A_KEY=*** run --token *** --lr 3 | tee log"
