"""A transformers model on kernelrig's linear layers. `run.sh` has the whole path.

    python model.py record trace.json     profile the stock model, to learn its shapes
    python model.py run layers.krig       replace its layers, and compare the logits

It is Qwen2-0.5B with two layers and random weights, so nothing is downloaded.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

import kernelrig as kr

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCHES = [(4, 1), (1, 77)]  # sequences, and tokens in each


def make_model(width):
    torch.manual_seed(0)
    config = Qwen2Config(
        hidden_size=width,
        intermediate_size=width * 38 // 7,
        vocab_size=width * 1187 // 7,
        num_hidden_layers=2,
        num_attention_heads=14,
        num_key_value_heads=2,
    )
    return AutoModelForCausalLM.from_config(config).to(DEVICE, torch.bfloat16).eval()


def make_inputs(model, sequences, tokens):
    """With a ready mask and positions, the model never waits for the device, as a graph needs."""
    causal = torch.ones(tokens, tokens, dtype=torch.bool, device=DEVICE).tril()
    return {
        "input_ids": torch.randint(model.config.vocab_size, (sequences, tokens), device=DEVICE),
        "position_ids": torch.arange(tokens, device=DEVICE)[None],
        "attention_mask": causal.expand(sequences, 1, tokens, tokens),
        "use_cache": False,
    }


def record(model, batches, path):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        for inputs in batches:
            model(**inputs)
    profile.export_chrome_trace(path)


def replayed(model, inputs):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(**inputs).logits
    graph.replay()
    return logits.clone()


def run(model, batches, path):
    stock = [model(**inputs).logits.float() for inputs in batches]
    kr.suites.replace_linear(model, kr.load(path, eager=True))
    compiled = torch.compile(model, fullgraph=True)
    ways = {
        "eagerly": lambda inputs: model(**inputs).logits,
        "compiled": lambda inputs: compiled(**inputs).logits,
    }
    if DEVICE == "cuda":
        ways["in a graph"] = lambda inputs: replayed(model, inputs)
    else:
        print("There is no GPU: torch keeps the CPU's tensors, so kernelrig's kernels do not run.")
    for way, logits_of in ways.items():
        for inputs, expected in zip(batches, stock, strict=True):
            error = ((logits_of(inputs) - expected).norm() / expected.norm()).item()
            print(f"{way}, {[*inputs['input_ids'].shape]} tokens: logits differ by {error:.2%}")
            assert error < 0.03, "that is more than rounding to bfloat16 explains"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["record", "run"])
    parser.add_argument("path")
    parser.add_argument("--width", type=int, default=896, help="a multiple of 56")
    args = parser.parse_args()
    model = make_model(args.width)
    batches = [make_inputs(model, *batch) for batch in BATCHES]
    with torch.no_grad():
        {"record": record, "run": run}[args.step](model, batches, args.path)


if __name__ == "__main__":
    main()
