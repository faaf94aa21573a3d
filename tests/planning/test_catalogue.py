import pytest

from gpukit._errors import UsageError
from gpukit._measures.catalogue import PRECISIONS, catalogue
from gpukit._planning.equivalents import equivalent
from gpukit._site import parse_site


def extended(toml):
    return catalogue(parse_site(toml, "gpukit.toml").catalogue)


@pytest.mark.parametrize(
    ("name", "card"),
    [
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("nvidia_h100_80gb_hbm3", "h100-sxm"),
        ("NVIDIA-A100-SXM4-80GB", "a100-sxm-80gb"),
        ("a100_80gb_pcie", "a100-pcie-80gb"),
        ("A100-PCIE-40GB", "a100-pcie-40gb"),
        ("tesla_v100-sxm2-32gb", "v100-sxm-32gb"),
        ("Tesla-T4", "t4"),
        ("rtx3090", "rtx-3090"),
        ("l40s", "l40s"),
        ("NVIDIA L40", "l40"),
        ("NVIDIA A10G", "a10g"),
        ("NVIDIA GB200", "gb200"),
        ("NVIDIA B300 SXM6 AC", "b300"),
        ("NVIDIA H20", "h20"),
        ("NVIDIA H200", "h200-sxm"),
        ("NVIDIA GH200 480GB", "gh200-96gb"),
    ],
)
def test_names_as_tools_print_them(name, card):
    assert catalogue().gpu(name).id == card


@pytest.mark.parametrize(
    "name",
    [
        "NVIDIA T4G",
        "L20",
        "GB300",
        "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
        "RTX 4090 D",
        "RTX 3090 Ti",
        "A4000",
        "NVIDIA H800 PCIe",
        "",
    ],
)
def test_a_similar_name_is_another_card(name):
    with pytest.raises(UsageError, match="Unknown GPU"):
        catalogue().gpu(name)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("h100", "h100-nvl or h100-pcie or h100-sxm"),
        ("a100_80", "a100-pcie-80gb or a100-sxm-80gb"),
        ("h200", "h200-nvl or h200-sxm"),
        ("a800", "a800-sxm-80gb"),
        ("RTX PRO 6000", "rtx-pro-6000-server"),
    ],
)
def test_a_family_is_not_guessed(name, choices):
    with pytest.raises(UsageError, match=f"ambiguous.*could be {choices}\\."):
        catalogue().gpu(name)


def test_every_entry_is_found_by_its_names_and_has_a_source():
    cards = catalogue()
    for gpu in cards.gpus.values():
        assert {cards.gpu(name).id for name in [gpu.id, *gpu.names]} == {gpu.id}
        assert gpu.source
        assert set(gpu.lacks) <= set(PRECISIONS) - set(gpu.peak_tflops)
    assert all(shape.source for shape in cards.models.values())


def test_a_lacking_precision_differs_from_an_unknown_figure():
    with pytest.raises(UsageError, match="v100-sxm-32gb has no bf16"):
        catalogue().gpu("v100-sxm-32gb").peak("bf16")
    with pytest.raises(UsageError, match=r"no peak_tflops.tf32 for the a30.*\[catalogue.gpus.a30\]"):
        catalogue().gpu("a30").peak("tf32")


def test_borrowed_figures_are_labelled():
    gpu = catalogue().gpu("a800-sxm-80gb")
    assert (gpu.bandwidth_gb_s, gpu.interconnect_gb_s) == (2039, 400)
    assert "assumed to match the a100-sxm-80gb in bandwidth_gb_s" in gpu.caveats[0]


def test_a_site_settles_names_corrects_figures_and_adds_entries():
    cards = extended("""
        [catalogue.gpus.a100-sxm-80gb]
        names = ["a100"]
        peak_tflops.bf16 = 300
        [catalogue.gpus.l20]
        names = ["NVIDIA L20"]
        peak_tflops = { bf16 = 119 }
        [catalogue.models.ours]
        params = 1e9
        layers = 16
        hidden = 2048
        heads = 16
    """)
    gpu = cards.gpu("A100")
    assert (gpu.id, gpu.peak("bf16"), gpu.peak("fp16"), gpu.tdp_w) == ("a100-sxm-80gb", 300, 312, 400)
    assert gpu.source.startswith("gpukit.toml; ")
    assert cards.gpu("NVIDIA L20").peak("bf16") == 119
    assert cards.model("Ours").layers == 16
    assert catalogue().gpu("a100-sxm-80gb").peak("bf16") == 312


def test_equivalents_come_from_the_catalogue_or_say_why_not():
    names = ["NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB MIG 1g.10gb", "h100"]
    (h100, _), (mig, _), (family, why) = (equivalent(name, "a100-sxm-80gb", catalogue()) for name in names)
    assert 2.1 < h100 < 2.5
    assert (mig, family) == (1, None)
    assert "ambiguous" in why


def test_the_sites_factors_win_and_hold_under_another_reference():
    cards = extended("""
        [catalogue]
        reference_gpu = "a100-sxm-80gb"
        gpus.h100-sxm.equivalent = 2
        gpus.old = { equivalent = 0.25 }
    """)
    assert equivalent("old", "a100-sxm-80gb", cards) == (0.25, "the site's factor")
    assert [equivalent(name, "h100-sxm", cards)[0] for name in ("old", "a100-sxm-80gb")] == [0.125, 0.5]
