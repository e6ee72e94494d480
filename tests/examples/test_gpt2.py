import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from examples import gpt2  # noqa: E402


def greedy(reference, prompt, count):
    tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with a small random model whose sizes are all awkward, and the model itself."""
    torch.manual_seed(0)
    sizes = {"n_embd": 72, "n_head": 2, "n_layer": 2, "n_positions": 48, "vocab_size": 101}
    config = transformers.GPT2Config(**sizes, bos_token_id=100, eos_token_id=100)
    model, folder = transformers.GPT2LMHeadModel(config).eval(), tmp_path_factory.mktemp("gpt2")
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    return folder, model


def test_logits_agree_with_transformers(device, tiny, monkeypatch):
    monkeypatch.setattr(gpt2, "WORDS_PER_TABLE", 60)
    folder, reference = tiny
    tokens = [5, 99, 0, 60, 59, 7]
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    model = gpt2.GPT2(str(folder), device)
    np.testing.assert_allclose(model.logits(tokens[:5]).numpy(), expected[4], atol=1e-4)
    np.testing.assert_allclose(model.logits(tokens[5:], 5).numpy(), expected[5], atol=1e-4)
    assert list(model.generate(tokens, 2)) == greedy(reference, tokens, 2)


def test_sampling_follows_the_softmax_of_the_top_k(tiny):
    model = gpt2.GPT2(str(tiny[0]), "cpu")
    scores, words = tiny[1](torch.tensor([[3]])).logits[0, 0].detach().topk(3)
    drawn = [next(model.generate([3], 1, top_k=3, seed=seed)) for seed in range(300)]
    shares = [drawn.count(word) / 300 for word in words.tolist()]
    assert sum(shares) == pytest.approx(1)
    np.testing.assert_allclose(shares, scores.softmax(0), atol=0.08)


def test_the_context_has_a_limit(tiny):
    with pytest.raises(ValueError, match="limit of 48"):
        list(gpt2.GPT2(str(tiny[0]), "cpu").generate([1] * 40, 9))


@pytest.mark.slow
def test_greedy_text_is_that_of_transformers(capsys):
    prompt = "Alan Turing theorized that computers would one day become"
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2.MODEL)
    reference = transformers.GPT2LMHeadModel.from_pretrained(gpt2.MODEL)
    tokens = tokenizer.encode(prompt)
    expected = greedy(reference, tokens, 30)
    assert list(gpt2.GPT2(device="cpu").generate(tokens, 30)) == expected

    gpt2.main([prompt, "--tokens", "5", "--top-k", "1"])
    assert capsys.readouterr().out.startswith(tokenizer.decode(tokens + expected[:5]) + "\n\n5 ")


@pytest.mark.parametrize("fault", ["missing", "truncated", "another kind"])
def test_a_bad_model_is_named(tiny, tmp_path, capsys, fault):
    config = json.loads((tiny[0] / "config.json").read_text())
    config["model_type"] = "bert" if fault == "another kind" else "gpt2"
    (tmp_path / "config.json").write_text(json.dumps(config))
    if fault == "truncated":
        weights = (tiny[0] / "model.safetensors").read_bytes()
        (tmp_path / "model.safetensors").write_bytes(weights[:-9])
    with pytest.raises(SystemExit):
        gpt2.main(["--model", str(tmp_path)])
    assert f"cannot load {tmp_path}" in capsys.readouterr().err
