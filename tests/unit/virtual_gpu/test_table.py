"""The table of GPUs."""

from dataclasses import replace

import pytest

from fusionlab.errors import UsageError
from fusionlab.results.hardware import Peaks
from fusionlab.results.result import Gpu
from fusionlab.virtual_gpu import table

HEADER, H100 = table.SHIPPED.read_text().splitlines()[0:4:3]
MINE = f"{HEADER}\n{H100.replace('h100,H100 SXM', 'mine,Größer').partition(',XLA')[0]},me\n"
SAVED = {
    "semicolons": lambda text: text.replace(",", ";").encode("cp1252"),
    "tabs": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "title": lambda text: f"My GPUs, by name;;\n\nsep=;\n{text.replace(',', ';')}".encode(),
    "empty rows": lambda text: text.replace("\n", "\n  \n,,,\n").encode("utf-8-sig"),
    "empty columns": lambda text: f",{text}".replace("\n", ",,\n,").encode(),
    "headings": lambda text: text.replace("shared_per_sm", " Shared per SM").encode(),
    "thousands": lambda text: text.replace("233472", '"233,472"').encode(),
    "decimals": lambda text: text.replace(",", ";").replace("233472", "233.472,00").encode(),
}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            H100.replace(",132,", ",many,"),
            "gpus.csv:2: sms must be a whole number from 1 up, not 'many'",
        ),
        (H100.replace(",132,", ",132.000,"), "not '132.000'"),
        (H100.replace(",52428800,", ",5.24E+07,"), "l2_bytes must be a whole number"),
        (H100.replace(",989400,", ",989 TF,"), "half_gflops must be a whole number"),
        (H100.replace(",989400,", ",989,400,"), "gpus.csv:2: more cells than columns"),
        ("mine,My GPU,9,0", "gpus.csv:2: the column sms is missing or empty"),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(tmp_path, row, message):
    (tmp_path / "gpus.csv").write_text(f"{HEADER}\n{row}\n")
    with pytest.raises(UsageError, match=message):
        table.load(tmp_path / "gpus.csv")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_table_as_a_spreadsheet_saves_it_reads_as_a_clean_one(tmp_path, save):
    clean, saved = tmp_path / "clean.csv", tmp_path / "saved.csv"
    clean.write_text(MINE, encoding="utf-8")
    saved.write_bytes(save(MINE))
    assert table.load(saved) == table.load(clean)
    assert table.load(clean)["mine"].shared_per_sm == 233472


@pytest.mark.parametrize("mark", [",", ".", " ", "'"])
def test_round_thousands_are_read_where_the_number_is_too_small_without_them(tmp_path, mark):
    row = H100.replace(",989400,", f',"494{mark}000",').replace("66900,X", f'"34{mark}000",X')
    (tmp_path / "gpus.csv").write_text(f"{HEADER}\n{row}\n")
    peaks = table.load(tmp_path / "gpus.csv")["h100"].peaks
    assert (peaks.half_gflops, peaks.double_gflops) == (494_000, 34_000)


def test_a_table_of_the_first_release_has_unknown_peaks(tmp_path):
    (tmp_path / "gpus.csv").write_text(
        "name,title,major,minor,sms,threads_per_sm,blocks_per_sm,shared_per_sm,shared_optin,"
        "l2_bytes,memory_gib,memory_khz,bus_bits,sm_mhz,max_cluster,source\n"
        "l4,L4,8,9,58,1536,24,102400,101376,50331648,22,6251000,192,2040,0,me\n"
    )
    mine = table.load(tmp_path / "gpus.csv")["l4"]
    assert (mine.sms, mine.source, mine.peaks) == (58, "me", Peaks())


def test_a_missing_column_is_named_at_the_header(tmp_path):
    (tmp_path / "gpus.csv").write_text("Title\n" + MINE.replace(",sms,", ",cores,"))
    with pytest.raises(UsageError, match=r"gpus\.csv:2: .* lacks sms$"):
        table.load(tmp_path / "gpus.csv")


@pytest.mark.parametrize(
    ("title", "like", "changes", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100", {"sm_mhz": 1755}, "h100"),
        ("NVIDIA A100-SXM4-40GB", "a100-40gb", {}, "a100-40gb"),
        ("NVIDIA GeForce RTX 4090", "rtx4090", {}, "rtx4090"),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", "h100", {"sms": 60}, "twin of cuda:0"),
        ("NVIDIA L40", "l40s", {}, "twin of cuda:0"),
    ],
)
def test_every_gpu_has_a_twin_and_a_known_model_has_peaks(title, like, changes, name):
    gpus = table.load()
    hardware = replace(gpus[like].hardware, peaks=Peaks(), **changes)
    twin = table.twin_of(Gpu("cuda:0", False, title, gpus[like].peak_gb_s, hardware), gpus)
    peaks = gpus[name].peaks if name in gpus else Peaks()
    assert (twin.name, twin.hardware) == (name, replace(hardware, peaks=peaks))
