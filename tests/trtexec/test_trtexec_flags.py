"""The command line: its grammar, its help, and what it says to mistakes."""

import resource

import numpy as np
import pytest
from trtexec_support import DIGIT_RANGE, node


def test_no_arguments_show_the_help(trtexec):
    assert "--onnx=FILE" in trtexec().out


def test_the_manual_has_the_current_flags(trtexec, source_dir):
    tables = "\n".join(trtexec("--help=markdown").out.splitlines()[1:-1]).strip()
    assert tables in (source_dir / "docs/trtexec.md").read_text(), "paste in the output of trtexec --help=markdown"


def test_version_says_which_libraries_were_found(trtexec):
    log = trtexec("--version")
    assert "TensorRT version: 10.16.0" in log.lines()
    assert "NVRTC" in log.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--fp61", "Unknown option: --fp61. Did you mean --fp16?"),
        ("--saveengine=a", "Did you mean --saveEngine?"),
        ("–fp16", "en dash"),
        ("--saveEngine a.plan", "--saveEngine needs a value after '='"),
        ("model.onnx", "as in --onnx=model.onnx"),
        ("--onnx=again.onnx", "--onnx is given twice"),
        ("--deploy=net.prototxt", "convert the model to ONNX"),
        ("--uff=net.uff", "convert the model to ONNX"),
        ("--useDLACore=0", "no DLA"),
        ("--sparsity=force", "does not prune"),
        ("--iterations=many", "'many' is not a whole number"),
        ("--builderOptimizationLevel=6", "between 0 and 5"),
        ("--memPoolSize=workspace:1TiB", "'TiB' is not one of"),
        ("--tacticSources=CUDNN", "needs + or -"),
        ("--fp8 --int8", "choose one"),
        ("--best --stronglyTyped", "--stronglyTyped"),
        ("--batch=8", "--shapes=NAME:8x"),
        ("--device=tpu", "tpu"),
        ("--targetArch=sm_10", "sm_10"),
        ("--plugins=./absent.so", "absent.so"),
        ("--shapes=1x1x28x28", "not of the form name:value"),
        ("--shapes=tensorX:1*1*28*28", "not a shape such as"),
        ("--shapes=input:1x1x28x28", "It has: 'tensorX'"),
        ("--shapes=tensorX:1x3x28x28", "the model has -1x1x28x28"),
        ("--shapes=tensorX:-1x1x28x28", "0 or more"),
        ("--minShapes=tensorX:1x1x28x28", "all of --minShapes, --optShapes and --maxShapes"),
        (f"--minShapes=tensorX:8x1x28x28 {DIGIT_RANGE[1]} {DIGIT_RANGE[2]}", "must rise"),
        (f"{' '.join(DIGIT_RANGE)} --shapes=tensorX:17x1x28x28", "the profile allows"),
        ("--profile=1 --optShapes=tensorX:1x1x28x28", "profile 0 has no shapes"),
        ("--inputIOFormats=fp16:chw,fp16:chw", "has 2 entries"),
        ("--layerPrecisions=*:fp32", "need --precisionConstraints"),
        ("--precisionConstraints=obey --layerPrecisions=absent:fp32", "no such layer"),
        ("--outputs=absent", "absent"),
        ("--loadInputs=tensorX:absent.raw", "absent.raw"),
        ("--exportTimes=absent/times.json", "absent"),
        ("--exportTimes=same.json --exportOutput=same.json", "would overwrite"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_engine(trtexec, digits, arguments, cause):
    save = [] if "--saveEngine" in arguments else ["--saveEngine=model.plan"]
    assert cause in trtexec.fails(digits, *save, *arguments.split())


def test_a_missing_or_damaged_model_is_named(trtexec, digits_model):
    assert "--onnx=FILE or --loadEngine=FILE" in trtexec.fails("--fp16")
    assert trtexec.fails("--onnx=absent.onnx").count("absent.onnx") == 1
    (trtexec.folder / "cut.onnx").write_bytes(digits_model.read_bytes()[:1000])
    assert "cut.onnx" in trtexec.fails("--onnx=cut.onnx", "--saveEngine=cut.plan")
    assert "ONNX" in trtexec.fails(f"--loadEngine={digits_model}")


def test_an_unknown_operator_is_named_once(trtexec):
    tensor = (np.float32, [2])
    model = trtexec.model([node("Frobnicate", ["x"], "y", "culprit")], {"x": tensor}, {"y": tensor})
    message = trtexec.fails(model)
    assert "Frobnicate" in message
    assert message.count("culprit") == 1


def test_the_model_is_never_overwritten(trtexec):
    model = trtexec.identity(np.float32, [2])
    before = (trtexec.folder / "model.onnx").read_bytes()
    assert "the file of --onnx" in trtexec.fails(model, "--saveEngine=./model.onnx")
    assert (trtexec.folder / "model.onnx").read_bytes() == before


def test_a_write_that_fails_keeps_the_old_file(trtexec, digits):
    (trtexec.folder / "model.plan").write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "model.plan" in trtexec.fails(digits, "--saveEngine=model.plan", preexec_fn=limit_file_size)
    assert (trtexec.folder / "model.plan").read_text() == "old"


def test_a_flag_with_no_meaning_gets_one_line(trtexec, digits):
    flags = ["--explicitBatch", "--versionCompatible", "--avgTiming=8", "--sparsity=disable", "--separateProfileRun"]
    lines = trtexec(digits, "--skipInference", *flags).lines()
    assert [line.split()[0] for line in lines if "has no effect" in line] == [flag.split("=")[0] for flag in flags]


def test_a_script_saved_on_windows_works(trtexec, digits):
    trtexec(digits, "", "--skipInference", "--saveEngine=model.plan\r")
    assert (trtexec.folder / "model.plan").is_file()


def test_build_flags_beside_a_loaded_engine_get_a_warning(trtexec, loaded):
    assert "--fp16: no effect with --loadEngine" in trtexec(loaded, "--fp16").err


@pytest.mark.parametrize(("size", "mebibytes"), [("512", 512), ("1.5G", 1536), ("1024MiB", 1024), ("2048k", 2)])
def test_sizes(trtexec, digits, size, mebibytes):
    log = trtexec(digits, "--skipInference", f"--memPoolSize=workspace:{size}")
    assert f"Memory Pools: workspace: {mebibytes} MiB" in log.lines()


@pytest.mark.parametrize("shapes", ["in:0:2x3", "'in:0':2x3", "in*:2x3", "in:0:2x3,*:5x3", " in:0:2x3, "])
def test_names_in_shapes(trtexec, shapes):
    model = trtexec.identity(np.float32, ["n", 3], name="in:0")
    assert trtexec.outputs(model, f"--shapes={shapes}")["y"].shape == (2, 3)


def test_shapes_for_a_static_model_must_agree_with_it(trtexec):
    model = trtexec.identity(np.float32, [2, 3])
    trtexec(model, "--shapes=x:2x3")
    assert "dynamic axes" in trtexec.fails(model, "--shapes=x:4x3")
