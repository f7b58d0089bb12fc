"""Compares pretrained models with ONNX Runtime: in FP32 and FP16 at two shapes of one engine, and in speed.

Downloads or exports the models into FOLDER, so it is no part of the default tests. It needs the benchmark's packages,
and timm. The device is INGOT_DEVICE's; the CPU imitates a GPU's rounding for FP16.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx_support import Refusal, Runner, normal, run_in_onnxruntime

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
RNG = np.random.default_rng(0)


def tokens(batch, length, *more):
    """The last sample is padded."""
    mask = np.ones((batch, length), np.int64)
    mask[-1, length - 2 :] = 0
    feed = {"input_ids": RNG.integers(1000, 20000, (batch, length)), "attention_mask": mask}
    return feed | {name: np.zeros_like(mask) for name in more}


def export(path, model, forward, feeds):
    """With every axis dynamic in which the feeds differ."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return forward(self.model, *inputs)

    first, second = feeds
    axes = [
        {axis: torch.export.Dim.DYNAMIC for axis in range(x.ndim) if x.shape[axis] != second[name].shape[axis]}
        for name, x in first.items()
    ]
    inputs = tuple(map(torch.from_numpy, first.values()))
    torch.onnx.export(
        Wrapper().eval(), inputs, path, input_names=list(first), dynamic_shapes=(tuple(axes),), verbose=False
    )


def exported(make, forward, feeds, path):
    if not path.exists():
        export(path, make(), forward, feeds)
    return path, feeds


def transformer(kind, name, **options):
    def make():
        import transformers

        return getattr(transformers, kind).from_pretrained(name, **options)

    return make


def resnet():
    import timm

    return timm.create_model("resnet50.a1_in1k", pretrained=True)


def deeplab():
    import torch
    import torchvision

    torch.manual_seed(0)
    return torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)


def minilm(_):
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return path, [tokens(2, 16, "token_type_ids"), tokens(1, 70, "token_type_ids")]


def piper(voice, _):
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", voice + ".json")).read_text())
    ids = config["phoneme_id_map"]

    def feed(phonemes):
        text = [number for phoneme in f"^{phonemes}$" for number in (*ids[phoneme], *ids["_"])]
        return {"input": np.array([text]), "input_lengths": np.array([len(text)]), "scales": np.float32([0, 1, 0])}

    sentences = ["həlˈoʊ wˈɜːld", "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."]  # noqa: RUF001
    return Path(hf_hub_download("rhasspy/piper-voices", voice)), list(map(feed, sentences))


def mask_rcnn(path):
    """Only the older exporter takes its loops."""
    feeds = [{"image": RNG.random((3, *size), np.float32)} for size in ((240, 320), (300, 200))]
    if not path.exists():
        import torch
        import torchvision

        torch.manual_seed(0)
        model = torchvision.models.detection.maskrcnn_resnet50_fpn(
            weights_backbone=None, min_size=320, max_size=448, rpn_post_nms_top_n_test=200, box_detections_per_img=20
        )
        names = {"input_names": ["image"], "dynamic_axes": {"image": {1: "height", 2: "width"}}}
        torch.onnx.export(model.eval(), ([torch.from_numpy(feeds[0]["image"])],), path, dynamo=False, **names)
    return path, feeds


def gpt2_step(model, input_ids, attention_mask, *past):
    import transformers

    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache)
    return result.logits, result.past_key_values.layers[-1].keys


def gpt2_feed(batch, new, past):
    feed = tokens(batch, new) | {"attention_mask": np.ones((batch, past + new), np.int64)}
    return feed | {f"past{i}": normal(batch, 12, past, 64, i + 1)[..., i] for i in range(24)}


def text(model, input_ids, attention_mask):
    return model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def text_to_text(model, input_ids, attention_mask, decoder_input_ids):
    result = model(input_ids, attention_mask, decoder_input_ids, use_cache=False)
    return result.logits, result.encoder_last_hidden_state


def speech_to_text(model, features, decoder_input_ids):
    return model(features, decoder_input_ids=decoder_input_ids, use_cache=False).logits


def inputs(*shapes):
    return [{"input": normal(*shape)} for shape in shapes]


def with_decoder(feed, length):
    return feed | {"decoder_input_ids": RNG.integers(1000, 20000, (len(next(iter(feed.values()))), length))}


PICTURES = inputs((2, 3, 224, 224), (1, 3, 224, 224))
SIZES = inputs((2, 3, 224, 280), (1, 3, 168, 196))
MODELS = {
    "minilm": minilm,
    "piper": partial(piper, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "piper_high": partial(piper, "en/en_GB/cori/high/en_GB-cori-high.onnx"),
    "mask_rcnn": mask_rcnn,
    "resnet50": partial(exported, resnet, lambda model, x: model(x), PICTURES),
    "deeplabv3": partial(exported, deeplab, lambda model, x: model(x)["out"], SIZES),
    "bert": partial(
        exported, transformer("AutoModel", "google-bert/bert-base-uncased"), text, [tokens(2, 16), tokens(1, 40)]
    ),
    "gpt2": partial(
        exported,
        transformer("AutoModelForCausalLM", "openai-community/gpt2"),
        gpt2_step,
        [gpt2_feed(2, 3, 5), gpt2_feed(1, 1, 9)],
    ),
    "flan_t5": partial(
        exported,
        transformer("AutoModelForSeq2SeqLM", "google/flan-t5-small", attn_implementation="eager"),
        text_to_text,
        [with_decoder(tokens(2, 16), 5), with_decoder(tokens(1, 30), 2)],
    ),
    "whisper": partial(
        exported,
        transformer("WhisperForConditionalGeneration", "openai/whisper-tiny"),
        speech_to_text,
        [with_decoder(feed, n) for feed, n in zip(inputs((2, 80, 3000), (1, 80, 3000)), (4, 7), strict=True)],
    ),
    "vit": partial(
        exported,
        transformer("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        lambda model, x: model(x).logits,
        PICTURES,
    ),
    "dinov2": partial(
        exported, transformer("AutoModel", "facebook/dinov2-small"), lambda model, x: model(x).last_hidden_state, SIZES
    ),
    "detr": partial(
        exported,
        transformer("AutoModelForObjectDetection", "facebook/detr-resnet-50"),
        lambda model, x: model(x)[:2],
        SIZES,
    ),
    "wav2vec2": partial(
        exported,
        transformer("AutoModelForCTC", "facebook/wav2vec2-base-960h"),
        lambda model, x: model(x).logits,
        inputs((2, 8000), (1, 12345)),
    ),
}


def relative_error(actual, expected):
    if actual.shape != expected.shape:
        return np.inf
    return np.linalg.norm(actual.astype(np.float64).ravel() - expected.ravel()) / np.linalg.norm(expected.ravel())


def check_ahead_of_choices(runner, name, path, feed):
    """FP16 may swap candidates of nearly equal scores, so trtexec compares what NMS and TopK choose from."""
    for port, value in feed.items():
        np.save(runner.folder / f"{port}.npy", value)
    files = ",".join(f"{port}:{runner.folder / port}.npy" for port in feed)
    flags = ["--fp16", "--imitateGpu", "--checkAccuracy", "--skipInference", "--builderOptimizationLevel=0"]
    command = [runner.program.with_name("trtexec"), f"--onnx={path}", f"--loadInputs={files}", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    errors = re.findall(r"Ahead of that choice.*relative L2 error (\S+),", result.stdout)
    print(f"{name} fp16: relative L2 error {max(map(float, errors), default=np.inf):.2g} ahead of its choices")
    return result.returncode == 0


def check(runner, name, path, feeds):
    expected = run_in_onnxruntime(path, feeds)
    passed = True
    for precision, tolerance in TOLERANCES.items():
        if precision == "fp16" and name == "mask_rcnn":
            return check_ahead_of_choices(runner, name, path, feeds[0]) and passed
        try:
            runs = runner.run(path, feeds, fp16=precision == "fp16").runs
        except Refusal as refusal:
            print(name, precision, refusal, flush=True)
            return False
        pairs = [pair for both in zip(runs, expected, strict=True) for pair in zip(*both, strict=True)]
        error = np.max([relative_error(*pair) for pair in pairs])
        print(f"{name} {precision}: relative L2 error {error:.2g} (at most {tolerance})", flush=True)
        passed &= bool(error <= tolerance)
    return passed


def compare_speed(runner, name, path, feeds):
    """The least CPU time of a few runs in FP32, on one thread, at the first shape."""
    runs = 4
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    theirs = np.inf
    for _ in range(runs):
        start = time.process_time()
        session.run(None, feeds[0])
        theirs = min(theirs, time.process_time() - start)
    ours = min(runner.run(path, [feeds[0]] * runs + feeds[1:], threads=1).cpu_seconds[:runs])
    print(f"{name}: {ours * 1e3:.0f} ms, ONNX Runtime {theirs * 1e3:.0f} ms, speed-up {theirs / ours:.2f}", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; by default all")
    parser.add_argument("--speed", action="store_true", help="time them on the CPU instead")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    runner = Runner(args.build / "bin/onnx_runner", args.folder)
    action = compare_speed if args.speed else check
    results = [action(runner, name, *MODELS[name](args.folder / f"{name}.onnx")) for name in args.names or MODELS]
    runner.close()
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
