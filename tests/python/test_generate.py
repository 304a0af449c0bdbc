"""Generation from Python and from the command, against `generate` of transformers."""

import json
import random
import signal
import subprocess

import numpy
import pytest
import torch

import pumice
from bench.vision_language_accuracy import logits_by_step
from support import BUILD, export_to_bytes, export_to_file, run_command
from text_models import (
    CAPACITY,
    CHAT,
    TOKENIZER,
    conversation,
    eager,
    expected_tokens,
    prompt_ids,
    text_of,
    with_settings,
    write_model,
    write_stock_export,
)

PROMPT = "Pumice floats on water, für eine Weile 🌋"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    return {family: write_model(family, folder) for family in ("qwen3", "lfm2")}


@pytest.fixture
def model(files):
    return pumice.load(files["qwen3"], device="cpu")


def answer(model, prompt, count, **options):
    return model.stream(prompt, max_tokens=count, **options).result()


# ---- The loop ----


def test_text_tokens_and_timings(model):
    tokens = expected_tokens("qwen3", PROMPT, 40)
    assert max(tokens) >= len(TOKENIZER)
    stream = model.stream(PROMPT, raw=True, max_tokens=40)
    pieces, result = list(stream), stream.result()
    assert (result.tokens, result.text, "".join(pieces)) == (tokens, text_of(tokens), text_of(tokens))
    assert len(pieces) > 20
    assert (result.stop_reason, result.seed, result.prompt_tokens) == ("max_tokens", None, len(prompt_ids(PROMPT)))
    assert 0 < result.prefill_ms <= result.first_token_ms
    assert result.decode_tokens_per_second == pytest.approx(39e3 / result.decode_ms)
    assert model.generate(torch.tensor(prompt_ids(PROMPT)), max_tokens=40) == result.text
    expected = text_of(expected_tokens("qwen3", conversation("hi", system="be brief"), 6))
    assert model.generate("hi", system="be brief", max_tokens=6) == expected


def test_sampling(model):
    greedy = expected_tokens("qwen3", PROMPT, 30)
    penalised = expected_tokens("qwen3", PROMPT, 30, repetition_penalty=3.0)
    assert answer(model, PROMPT, 30, raw=True, repetition_penalty=3.0).tokens == penalised != greedy
    assert answer(model, PROMPT, 30, raw=True, top_k=1).tokens == greedy
    assert answer(model, PROMPT, 30, raw=True, top_p=0.9, temperature=0).tokens == greedy
    first, second = (answer(model, PROMPT, 30, raw=True, temperature=1) for _ in range(2))
    assert answer(model, PROMPT, 30, raw=True, seed=first.seed).tokens == first.tokens != second.tokens


def test_stop_strings_cross_tokens_and_never_show(model):
    text = text_of(expected_tokens("qwen3", PROMPT, 20))
    for start in range(len(text) - 4):
        stop, never = text[start : start + 4].replace("\0", "?"), text[:3] + "never"
        stream = model.stream(PROMPT, raw=True, max_tokens=20, stop=[never, stop])
        assert "".join(stream) == text.partition(stop)[0]
        assert stream.result().stop_reason == ("stop_string" if stop in text else "max_tokens")
    assert model.generate(PROMPT, raw=True, max_tokens=20, stop=text[-2:] + "never") == text


def test_stop_tokens(files):
    tokens = expected_tokens("qwen3", PROMPT, 10)
    path = with_settings(files["qwen3"], "stops", stop_tokens=[5000, tokens[6]])
    result = answer(pumice.load(path, device="cpu"), PROMPT, 10, raw=True)
    assert result.tokens == expected_tokens("qwen3", PROMPT, 10, eos_token_id=tokens[6])
    assert (result.text, result.stop_reason) == (text_of(result.tokens[:-1]), "stop_token")


def test_a_full_context(model):
    prompt = list(range(CAPACITY - 3))
    result = answer(model, prompt, None)
    assert (result.tokens, result.stop_reason) == (expected_tokens("qwen3", prompt, 3), "context_full")
    with pytest.raises(pumice.InputError, match=f"has {CAPACITY} tokens, and the model's context holds {CAPACITY}"):
        model.generate(prompt + result.tokens)
    assert answer(model, prompt, 2).reused_tokens == len(prompt) - 1


# ---- The cache ----


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("family", ["qwen3", "lfm2"])
def test_turns_that_reuse_the_cache_equal_fresh_runs(files, family, device):
    model, system = pumice.load(files[family], device=device), "a system message, 1 2 3 4"

    def reused_for(*contents):
        messages = conversation(*contents, system=system)
        result = answer(model, messages, 6)
        assert result.tokens == expected_tokens(family, messages, 6)
        return result.reused_tokens, result.text.replace("\0", "")

    def length_before_answer(*contents):
        return len(prompt_ids(conversation(*contents, system=system))) - len(prompt_ids(CHAT["generation"])) - 1

    reused, reply = reused_for("one")
    assert reused == 0
    assert reused_for("one", reply, "two")[0] >= length_before_answer("one")
    assert reused_for("one", reply, "two")[0] >= length_before_answer("one", reply, "two")
    assert reused_for("one", "an edited answer", "two")[0] >= length_before_answer("one")
    reused_for("Another question")
    assert reused_for("3rd")[0] > len(prompt_ids(system))


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_snapshots_restore_recurrent_state(files, device):
    """Convolutions forget within a few tokens, so only a restore at the end of a prompt shows whether it was right."""
    prompt = prompt_ids(PROMPT)
    prompts = [prompt, prompt, [*prompt[:-1], 7], [*prompt, 8, 9], [*prompt, 8, 10], [*prompt[:-1], 11]]
    expected = [expected_tokens("lfm2", ids, 5) for ids in prompts]

    def answers(path):
        model = pumice.load(path, device=device)
        results = [answer(model, ids, 5) for ids in prompts]
        assert all(result.reused_tokens >= len(prompt) - 1 for result in results[1:])
        return [result.tokens for result in results]

    assert answers(files["lfm2"]) == expected
    if device == "cpu":
        assert answers(with_settings(files["lfm2"], "all_state", rewinds=False)) == expected
        assert answers(with_settings(files["lfm2"], "no_snapshots", rewinds=True)) != expected


@pytest.mark.parametrize(("device", "bookmark"), [("cpu", True), ("vulkan", True), ("cpu", False)])
def test_logits_after_any_series_of_prompts(files, device, bookmark):
    path = files["lfm2"] if bookmark else with_settings(files["lfm2"], "no_bookmark", rewinds=False)
    model, draw, prompt, reused = pumice.load(path, device=device), random.Random(0), [1], 0
    for _ in range(80):
        kept = len(prompt) - draw.choice([0, 0, 1, 1, 1, 2, 3, 30]) if len(prompt) < 100 else 20
        prompt = prompt[: max(kept, 0)] + draw.choices(range(900), k=draw.choice([1, 1, 2, 3, 25]))
        result, logits = logits_by_step(model, prompt, draw.randrange(3))
        torch.testing.assert_close(logits[0], eager("lfm2")(torch.tensor([prompt])).logits[0, -1], atol=1e-4, rtol=1e-4)
        reused += result.reused_tokens > 0
    assert reused > 40, "most prompts should resume"


def test_a_bookmark_takes_no_call_of_its_own(files):
    stream = pumice.load(files["lfm2"], device="cpu").stream(list(range(20)))
    stream._step()
    assert len(stream.tokens) == 1


def test_recurrent_state_continues_without_a_snapshot(files):
    model, prompt = pumice.load(files["lfm2"], device="cpu"), prompt_ids(PROMPT)
    longer = [*prompt, *answer(model, prompt, 5).tokens, 7, 8]
    result = answer(model, longer, 5)
    assert (result.tokens, result.reused_tokens) == (expected_tokens("lfm2", longer, 5), len(prompt) + 4)


def test_other_uses_of_the_model_end_a_stream_and_drop_the_cache(model):
    tokens, saved = expected_tokens("qwen3", PROMPT, 8), model.save_state()
    for use in (model.reset, lambda: model.restore_state(saved), lambda: model(torch.tensor([[5]]), torch.tensor([1]))):
        stream = model.stream(PROMPT, raw=True)
        next(stream)
        use()
        with pytest.raises(pumice.InputError, match="stream has ended"):
            list(stream)
        assert answer(model, PROMPT, 8, raw=True).tokens == tokens
    stream = model.stream(PROMPT)
    model.close()
    with pytest.raises(pumice.InputError, match="stream has ended"):
        next(stream)


# ---- A user's own export ----


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_static_cache_wrapper(tmp_path, dynamic):
    path, tokenizer = write_stock_export(tmp_path / "own.pt2", dynamic=dynamic), tmp_path / "tokenizer.json"
    TOKENIZER.backend_tokenizer.save(str(tokenizer))
    model, prompt = pumice.load(path, device="cpu"), "a stone that floats on the sea"
    for text in (prompt, prompt + " and", "a stone sinks"):
        result = answer(model, text, None, tokenizer=tokenizer)
        assert result.tokens == expected_tokens("qwen3", text, 40 - len(prompt_ids(text)))
    tokens = [token for token in expected_tokens("qwen3", prompt, 10) if token < len(TOKENIZER)]
    for name, settings, last in [
        ("tokenizer_config.json", {"eos_token": {"content": TOKENIZER.convert_ids_to_tokens(tokens[5])}}, tokens[5]),
        ("generation_config.json", {"eos_token_id": [tokens[3]]}, tokens[3]),
    ]:
        (tmp_path / name).write_text(json.dumps(settings))
        printed = run_command("generate", path, "--tokenizer", tokenizer, "--prompt", prompt, "--json").stdout
        assert json.loads(printed)["tokens"] == expected_tokens("qwen3", prompt, 10, eos_token_id=last)
    assert "--tokenizer" in run_command("generate", path, "--prompt", prompt, status=2).stderr
    assert "no chat format" in run_command("chat", path, "--tokenizer", tokenizer, status=1).stderr


class Counter(torch.nn.Module):
    """Predicts the sum of the tokens so far, in half. Token 7 leaves NaN in its state for good."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, tokens, start):
        self.total += torch.where(tokens == 7, torch.nan, tokens).sum() + 0 * start
        return -(torch.arange(100) - self.total).abs().half()[None]


def test_a_model_of_another_shape_and_one_that_fails():
    inputs = (torch.ones((1, 2), dtype=torch.int32), torch.zeros(1, dtype=torch.int64))
    archive = export_to_bytes(Counter(), inputs, dynamic=({1: torch.export.Dim("length", min=1)}, None))
    model = pumice.load(archive, device="cpu")
    with pytest.raises(pumice.InputError, match="give its capacity"):
        model.generate([1, 2])
    assert answer(model, [1, 2], None, capacity=6).tokens == [3, 6, 12, 24]
    with pytest.raises(pumice.InputError, match="position 3: the logits hold NaN"):
        model.generate([3, 4])
    assert answer(model, [3, 5], 2).tokens == [8, 16]


def test_wrong_requests(model, files):
    for prompt, options, message in [
        ("", {"raw": True}, "prompt is empty"),
        ([], {}, "prompt is empty"),
        ([1000], {}, "out of|outside"),
        (conversation("a", "b"), {}, "end with a user"),
        ([{"role": "tool", "content": "a"}], {}, "role 'tool'"),
        ("a\0", {}, "null character"),
        ("a", {"images": [numpy.zeros((8, 8), numpy.uint8)]}, "no images"),
        ("a", {"stop": ""}, "stop string is empty"),
        ("a", {"max_tokens": 0}, "max_tokens"),
        ("a", {"top_p": 0}, "top_p"),
        ("a", {"temperature": -1}, "temperature"),
        ("a", {"raw": True, "system": "b"}, "chat format"),
        ("a", {"capacity": 1000}, f"holds {CAPACITY}"),
    ]:
        with pytest.raises(pumice.InputError, match=message):
            model.generate(prompt, **options)
    assert answer(model, PROMPT, 4, raw=True).tokens == expected_tokens("qwen3", PROMPT, 4)
    for settings, message in [
        ({"task": "speech"}, "for 'speech'"),
        ({"capacity": "large"}, "'capacity'"),
        ({"recurrent_states": ["none"]}, "no such state"),
        ({"recurrent_states": ["keys_0"], "bookmark": "keys_0"}, "two int64"),
        ({"chat": {"user": [1, 2]}}, "'user'"),
    ]:
        with pytest.raises(pumice.Error, match=message):
            pumice.load(with_settings(files["qwen3"], "wrong", **settings), device="cpu").generate("a")
    with pytest.raises(pumice.Error, match="two tensors"):
        pumice.compile(torch.nn.ReLU(), (torch.zeros(1),), device="cpu").generate("a")


# ---- Commands ----


def output_bytes(*arguments, **options):
    command = [BUILD / "pumice", *arguments, "--device", "cpu"]
    return subprocess.run(command, capture_output=True, check=True, timeout=120, **options).stdout


def test_generate_prints_only_the_continuation(files, model, tmp_path):
    path, expected = files["qwen3"], text_of(expected_tokens("qwen3", conversation(PROMPT, system="--s"), 12))
    assert output_bytes("generate", path, "--prompt", PROMPT, "--system", "--s", "--max-tokens=12") == expected.encode()
    (tmp_path / "prompt").write_text(PROMPT, encoding="utf-8-sig")
    options = ["--raw", "--top-k", "50", "--top-p", "0.9", "--seed", "3", "--repetition-penalty", "1.2", "--json"]
    done = run_command("generate", path, "--prompt-file", tmp_path / "prompt", "--device", "cpu", *options)
    sampled = answer(model, PROMPT, None, raw=True, top_k=50, top_p=0.9, seed=3, repetition_penalty=1.2)
    result = json.loads(done.stdout)
    assert (result["tokens"], result["text"], result["seed"]) == (sampled.tokens, sampled.text, 3)
    assert result.keys() >= vars(sampled).keys()
    for words in ("time to first token", "tokens/s", f"context of {CAPACITY} tokens is full"):
        assert words in done.stderr
    assert "context holds" in run_command("generate", path, "--prompt", "1" * CAPACITY, status=1).stderr


def test_failures_name_their_causes(files, tmp_path):
    command = ("generate", files["qwen3"], "--device=cpu", "--max-tokens=9")
    (tmp_path / "prompt").write_bytes(b"caf\xe9")
    assert "not UTF-8, at byte 3," in run_command(*command, "--prompt-file", tmp_path / "prompt", status=1).stderr
    small = {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(small))
    done = run_command(*command, "--prompt=a", "--tokenizer", tmp_path / "tokenizer.json", status=1)
    assert "the tokenizer has 1 tokens and the model 1000" in done.stderr
    (tmp_path / "tokenizer.json").write_text(TOKENIZER.backend_tokenizer.to_str())
    assert output_bytes(*command, "--prompt=a", "--tokenizer", tmp_path / "tokenizer.json")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [BUILD / "pumice", *command, "--prompt=a"], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert done.returncode == 1 and b"standard output: No space left" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--prompt", "--raw"],
        ["--prompt", "a", "extra"],
        ["--prompt", "a", "--prompt-file", "b"],
        ["--prompt", "a", "--raw", "--system", "b"],
        ["--prompt", "a", "--temperature", "nan"],
        ["--prompt", "a", "--top-p", "0"],
        ["--prompt", "a", "--max-tokens", "0"],
        ["--prompt", "a", "--stop", ""],
    ],
)
def test_wrong_usage(files, arguments):
    assert not run_command("generate", files["qwen3"], *arguments, status=2).stdout


@pytest.mark.parametrize("family", ["qwen3", "lfm2"])
def test_chat_on_piped_input(files, family):
    printed = output_bytes(
        "chat", files[family], "--max-tokens=5", "--json", input=b"\xef\xbb\xbfone\r\n\ntwo\n/reset\none"
    )
    first, second, again = map(json.loads, printed.splitlines())
    assert first["tokens"] == again["tokens"] == expected_tokens(family, conversation("one"), 5)
    assert second["tokens"] == expected_tokens(family, conversation("one", first["text"], "two"), 5)
    assert second["reused_tokens"] > 0
    assert output_bytes("chat", files[family], "--max-tokens=5", input=b"one\n") == first["text"].encode() + b"\n"


def write_predictor(folder, next_token, **settings):
    """The .pum of a language model that takes one token a call, and predicts `next_token` of it."""

    class Predictor(Counter):
        def forward(self, tokens, positions):
            self.total.copy_(positions)
            return (torch.arange(len(TOKENIZER)) == next_token(tokens)).float()

    inputs = (torch.ones((1, 1), dtype=torch.int64), torch.zeros(1, dtype=torch.int64))
    return with_settings(export_to_file(Predictor(), inputs, folder / "predictor.pt2"), "predictor", **settings)


def test_a_zero_byte_in_an_answer_stays_in_the_chat(tmp_path):
    zero, letter = TOKENIZER.encode("\0a")
    path = write_predictor(tmp_path, lambda tokens: torch.where(tokens == zero, letter, zero))
    first, second = map(json.loads, output_bytes("chat", path, "--max-tokens=4", "--json", input=b"a\nb").splitlines())
    assert first["text"] == "\0a\0a"
    history = conversation("a", first["text"], "b")
    assert second["prompt_tokens"] == len(prompt_ids(history))
    assert answer(pumice.load(path, device="cpu"), history, 1).prompt_tokens == second["prompt_tokens"]


def test_a_file_for_another_task_names_its_command(tmp_path):
    (tmp_path / "other.pt2").write_bytes(export_to_bytes(torch.nn.ReLU(), (torch.zeros(1),)))
    tasks = {"speech-recognition": "transcribe", "image-classification": "classify", "sentence-embedding": "embed"}
    for task, command in tasks.items():
        path = with_settings(tmp_path / "other.pt2", "other", task=task)
        assert f"'pumice {command}'" in run_command("generate", path, "--prompt=a", "--device=cpu", status=1).stderr


def test_ctrl_c_stops_an_answer_and_not_the_chat(tmp_path):
    """The model repeats itself without end, and the full pipe holds it up until the signal has come."""
    path = write_predictor(tmp_path, lambda tokens: 500 + 0 * tokens, capacity=2**22)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [BUILD / "pumice", "chat", path, "--device=cpu"],
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as chat:
        for _ in range(2):
            chat.stdin.write(b"hello\n")
            assert chat.stdout.read(1)
            chat.send_signal(signal.SIGINT)
            assert chat.stdout.readline().endswith(b"\n")
        remarks = chat.communicate(timeout=60)[1]
    assert (chat.returncode, remarks.count(b"stop reason cancelled")) == (0, 2)


@pytest.mark.parametrize("family", ["qwen3", "lfm2"])
def test_bench_and_explain(files, family):
    result = json.loads(output_bytes("bench", files[family], "--json", "--runs=2", "--position=100", "--tokens=8"))
    assert (result["prefill"]["tokens"], result["decode"]["tokens"]) == (CAPACITY - 101, 8)
    assert result["prefill"]["position"] == result["decode"]["position"] == 100
    assert 0 < result["decode"]["tokens_per_second"] <= result["decode"]["best"]
    assert output_bytes("bench", files[family], "--runs=1").count(b"tokens/s") == 2
    assert "no room" in run_command("bench", files[family], "--tokens", CAPACITY, status=2).stderr
    model = pumice.load(files[family], device="cpu")
    for length, options in [(1, []), (24, ["--prompt-tokens=24"])]:
        model(torch.zeros((1, length), dtype=torch.int64), torch.arange(length))
        assert json.loads(output_bytes("explain", files[family], "--json", *options)) == model.explain()


def test_the_example(files):
    done = run_command(files["lfm2"], "hi", program="generate_example")
    assert text_of(expected_tokens("lfm2", conversation("hi"), 5))[:5] in done.stdout
