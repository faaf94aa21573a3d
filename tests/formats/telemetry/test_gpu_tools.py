"""The vendors' command-line tools. Logs written out here are made up."""

import pytest

T0, T1 = "2026-03-14 09:00:00", "2026-03-14 09:01:00"
DMON = "# gpu pwr temp sm mem enc dec mclk pclk\n# Idx W C % % % % MHz MHz\n"
TICK = "0 250 60 90 40 0 0 877 1530\n1 40 30 0 0 0 0 877 135\n"
LOST = "Unable to determine the device handle for GPU0000:02:00.0: Unknown Error\n"


def test_dmon_with_a_header_in_the_middle_of_a_tick(read, sample):
    log = read(sample("nvidia-smi-dmon/made_up.dmon"))
    columns = "ts gpu util_pct mem_io_pct mem_used_mib temp_c throttle_reasons pcie_rx_mib_s sm_active_pct"
    assert log.rows("gpu_samples", columns) == [
        (T0, "0", 97, 44, 61000, 61, 0x4, 820, None),
        (T0, "1", 0, 0, 4, 33, 0, 0, None),
        (T1, "0", 95, 41, 61000, 83, 0x20, 790, None),
        (T1, "1", None, None, 4, 33, 0, 0, None),
    ]


def test_dmon_of_old_drivers_rotated_in_mid_screen(read):
    log = read(TICK + "\n" + DMON + TICK)
    assert log.rows("gpu_samples", "ts gpu temp_c util_pct") == [(None, "0", 60, 90), (None, "1", 30, 0)] * 2


def test_dmon_columns_in_another_order_and_from_gpm(read):
    log = read("# gpu fb bar1 sm mem gract smutil\n# Idx MB MB % % GPM:% GPM:%\n0 500 2 99 10 98 8\n")
    assert log.rows("gpu_samples", "mem_used_mib util_pct engine_active_pct sm_active_pct") == [
        (500, 99, 98, 8)
    ]


def test_only_the_first_tick_after_a_date_line_has_its_time(read):
    text = f"Sat Mar 14 09:00:00 UTC 2026\n{DMON}{TICK}{TICK}"
    assert read(text).rows("gpu_samples", "ts") == [T0, T0, None, None]
    assert read(text, interval_s=60).rows("gpu_samples", "ts") == [T0, T0, T1, T1]


def test_dmon_with_times_but_no_dates(read):
    text = "#Time gpu pwr sm\n#HH:MM:SS Idx W %\n23:59:59 0 250 90\n00:00:01 0 250 90\n"
    assert read(text, start="2026-03-14").rows("gpu_samples", "ts") == [
        "2026-03-14 23:59:59",
        "2026-03-15 00:00:01",
    ]


def test_a_lost_gpu_is_an_event_and_a_cut_row_a_reject(read):
    log = read(f"{T0}\n{DMON}{TICK}{LOST}0 250 6\n")
    assert log.rows("gpu_events", "ts gpu kind") == [(T0, "0000:02:00.0", "lost")]
    assert (len(log.rows("gpu_samples", "gpu")), list(log.rejects)) == (2, [7])


def test_pmon_dashes_are_no_process(read, sample):
    assert read(sample("nvidia-smi-pmon/made_up.pmon")).rows(
        "gpu_processes", "pid command sm_pct mem_used_mib"
    ) == [
        (41210, "python3", 96, 60800),
        (41388, "Web Content", None, 190),
        (41210, "python3", 91, 60800),
    ]


def test_pmon_before_jpg_and_ofa(read):
    log = read("# gpu pid type sm mem enc dec command\n# Idx # C/G % % % % name\n0 7 C 50 9 - - train\n")
    assert log.rows("gpu_processes", "gpu pid sm_pct command") == [("0", 7, 50, "train")]


def test_compute_apps_are_processes_and_no_samples(read, sample):
    log = read(sample("nvidia-smi-apps/made_up.csv"))
    assert list(log.tables) == ["gpu_processes"]
    assert log.rows("gpu_processes", "ts pid command mem_used_mib")[:2] == [
        (T0, 41210, "/opt/env/bin/python3", 60800),
        (T0, 41388, None, None),
    ]


def test_compute_apps_with_no_header_and_a_comma_in_a_path(read):
    text = f"{T0}\n7, /a,b/run, 10 MiB\n8, /c, 20 MiB9, /d, 30 MiB\n"
    log = read(text, fields="pid,process_name,used_memory")
    assert log.rows("gpu_processes", "ts pid command mem_used_mib") == [(T0, 7, "/a,b/run", 10)]
    assert list(log.rejects) == [3]


def test_chinese_text_that_is_not_utf8(read):
    log = read("pid, process_name, used_gpu_memory [MiB]\r\n7, C:\\训练\\a.exe, [N/A]\r\n".encode("gbk"))
    assert log.rows("gpu_processes", "command") == ["C:\\训练\\a.exe"]


def test_the_table_counts_neither_mig_devices_nor_processes_as_gpus(read, sample):
    log = read(sample("nvidia-smi-table/made_up.log"))
    assert log.rows("gpu_samples", "ts gpu gpu_model util_pct mem_used_mib mem_total_mib power_w")[2:] == [
        (T1, "0", "NVIDIA A100-SXM4-80GB", 97, 61000, 81920, 301),
        (T1, "1", "NVIDIA A100-SXM4-80GB", None, 5000, 81920, 90),
    ]
    assert log.rows("gpu_processes", "ts gpu pid command mem_used_mib")[1] == (
        T0,
        "1",
        41388,
        "./serve model",
        4900,
    )
    assert not log.rejects


def test_the_two_line_table_of_old_drivers_and_a_faulty_card(read):
    log = read(
        "| NVIDIA-SMI 331.62.01  Driver Version: 331.62.01 |\n"
        "| Fan  Temp  Perf  Pwr:Usage/Cap|  Memory-Usage | GPU-Util  Compute M. |\n"
        "|   0  Tesla K20m   Off  | 0000:03:00.0  Off |   0 |\n"
        "| N/A   30C  P0  48W / 225W |  11MiB /  4799MiB |  35%  Default |\n"
        "|   1  Tesla K20m   Off  | 0000:04:00.0  Off |   0 |\n"
        "|ERR!   31C  P0  ERR! / 225W |  12MiB /  4799MiB |  ERR!  Default |\n"
        "|   2  Tesla K20m   Off  | 0000:05:00.0  Off |   0 |\n"
        "| N/A   30C  P0  48W / 225W |  11M\n"
    )
    assert log.rows("gpu_samples", "gpu util_pct power_w mem_used_mib") == [
        ("0", 35, 48, 11),
        ("1", None, None, 12),
    ]
    assert (log.rows("gpu_events", "gpu kind"), list(log.rejects)) == ([("1", "error")], [7])


@pytest.mark.parametrize(
    ("below", "format"),
    [
        ("utilization.gpu [%], memory.used [MiB]\n5 %, 9 MiB\n", "nvidia-smi"),
        (" iteration 1/ 9 | consumed samples: 8 | elapsed time per iteration (ms): 500.0 |\n", "megatron"),
    ],
)
def test_a_table_above_another_log_does_not_claim_it(read, sample, below, format):
    assert read(sample("nvidia-smi-table/made_up.log") + below).format.removesuffix("-csv") == format


def test_npu_smi_with_two_chips_on_a_card(read, sample):
    log = read(sample("npu-smi/made_up.log"))
    assert log.rows("gpu_samples", "ts gpu util_pct mem_used_mib mem_total_mib power_w")[:2] == [
        ("2026-03-14 01:00:00", "4", 71, 52000, 65536, 310.5),
        ("2026-03-14 01:00:00", "5", 0, 3000, 65536, None),
    ]
    assert log.rows("gpu_processes", "gpu pid mem_used_mib") == [("4", 77001, 48900)] * 2
    assert log.rows("gpu_events", "gpu detail") == [("5", "Health: Warning")]


def test_npu_smi_without_hbm(read):
    log = read(
        "| Chip  Device | Bus-Id | AICore(%)  Memory-Usage(MB) |\n"
        "| 8  310P3 | OK | NA  45  0 / 0 |\n| 0  0 | 0000:01:00.0 | 12  1800 / 21527 |\n"
    )
    assert log.rows("gpu_samples", "gpu util_pct mem_used_mib power_w") == [("0", 12, 1800, None)]


def test_rocm_smi_counts_bytes(read, sample):
    log = read(sample("rocm-smi/made_up.csv"))
    columns = "ts gpu gpu_model util_pct mem_used_mib mem_total_mib power_w temp_c"
    assert log.rows("gpu_samples", columns)[2] == (
        T1,
        "0",
        "AMD Instinct MI300X",
        98,
        102400,
        196608,
        640.5,
        71,
    )
    assert not log.rejects


def test_amd_smi_with_quoted_lists(read, sample):
    log = read(sample("amd-smi/made_up.csv"))
    assert log.rows("gpu_samples", "ts gpu util_pct mem_io_pct power_w temp_c mem_used_mib")[:2] == [
        (T0, "0", 93, 48, 702, 74, 150000),
        (T0, "1", 0, 0, None, 40, 283),
    ]


def test_a_short_row_that_starts_with_a_date_is_no_date_line(read):
    log = read("#Date Time gpu pwr sm\n#YYYYMMDD HH:MM:SS Idx W %\n20260314  09:00:00  0  250  90\n")
    assert log.rows("gpu_samples", "ts util_pct") == [(T0, 90)]


def test_dmon_as_csv(read):
    log = read("#Date, Time, gpu, pwr, sm\n#YYYYMMDD, HH:MM:SS, Idx, W, %\n20260314, 09:00:00, 0, 250, 90\n")
    assert (log.rows("gpu_samples", "ts gpu power_w util_pct"), log.rejects) == ([(T0, "0", 250, 90)], {})


def test_rocm_smi_saved_again_by_a_spreadsheet(read):
    log = read(f'"{T0}";;\n"GPU use (%)";"Device";"Average Graphics Package Power (W)"\n98;"card0";640,5\n')
    assert (log.rows("gpu_samples", "ts gpu util_pct power_w"), log.rejects) == ([(T0, "0", 98, 640.5)], {})


def test_a_device_whose_first_line_is_damaged_is_rejected(read):
    log = read(
        "| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |\n"
        "|   0  Tesla T4            On   | 00000000:00:04.0 Off |                    0 |\n"
        "| N/A   45C    P0    27W /  70W |   1000MiB / 15360MiB |     40%      Default |\n"
        "|   1  Tesla T\n"
        "| N/A   50C    P0    60W /  70W |   2000MiB / 15360MiB |     90%      Default |\n"
    )
    assert log.rows("gpu_samples", "gpu util_pct") == [("0", 40)]
    assert log.rejects == {5: "this device's first line is missing or cut"}


@pytest.mark.parametrize("sizes", ["1536,196608", "1.5,192.0", "1.5 GB,192.0 GB", "1536 MB,196608 MB"])
def test_amd_memory_in_any_unit(read, sizes):
    log = read(f"timestamp,gpu,hotspot_temperature,vram_used,vram_total\n1773478800,0,70,{sizes}\n")
    assert log.rows("gpu_samples", "mem_used_mib mem_total_mib") == [(1536, 196_608)]


@pytest.mark.parametrize(
    ("name", "used_mib"),
    [
        ("gpustat/made_up.log", [61000, 4]),
        ("gpustat/made_up.json", [61000, 4]),
        ("nvidia-smi-q/made_up.log", [61000, 4]),
        ("amd-smi-text/made_up_default.log", [61000, 4]),
        ("amd-smi-text/made_up_metric.log", [61000, 4]),
        ("amd-smi-text/made_up_monitor.log", [61440, 512]),
        ("rocm-smi-text/made_up_concise.log", [None, None]),
        ("rocm-smi-text/made_up_show.log", [61000, 4]),
    ],
)
def test_text_meant_for_people(read, sample, name, used_mib):
    log = read(sample(name))
    cards = [(97, 301, 61, used_mib[0]), (None, None, 33, used_mib[1])]
    assert log.rows("gpu_samples", "ts util_pct power_w temp_c mem_used_mib") == [
        (time, *card) for time in (T0, T1) for card in cards
    ]
    assert (len(set(log.rows("gpu_samples", "gpu"))), log.rejects) == (2, {})
    assert "warning" not in log.said
    assert set(log.rows("gpu_samples", "host")) == {"gpu01" if "gpustat" in name else "log"}


def test_npu_smi_watch_with_two_chips_on_a_card(read):
    header = "NpuID(Idx)  ChipId(Idx) Pwr(W)  Temp(C)  AI Core(%)  AI Cpu(%)  Memory(%)  Memory BW(%)\n"
    log = read(header + "1  0  100.0  40  20  1  6  9\n1  1  NA  41  60  1  6  0\n")
    assert log.rows("gpu_samples", "gpu util_pct power_w mem_io_pct") == [
        ("1", 20, 100, 9),
        ("1-1", 60, None, 0),
    ]


@pytest.mark.parametrize(
    "lead",
    ["{}T{}.120000001Z ", "[{} {}] ", "{} {} | ", "{} {},000 - INFO - ", "Mar 14 {1} gpu01 smi[77]: "],
)
def test_a_table_with_a_stamp_on_each_line(read, sample, lead):
    text = sample("nvidia-smi-table/made_up.log")
    lines, half = text.splitlines(keepends=True), text.count("\n", 0, text.index("Sat Mar 14 09:01"))
    log = read("".join(lead.format(*(T0, T1)[at >= half].split()) + line for at, line in enumerate(lines)))
    assert log.rows("gpu_samples", "ts gpu util_pct") == read(text).rows("gpu_samples", "ts gpu util_pct")
    assert not log.rejects


def test_an_impossible_time_of_day_does_not_hide_a_midnight(read):
    text = "03/14/2026\n23:59:00\nindex, utilization.gpu [%]\n0, 1 %\n25:61:00\n0, 2 %\n00:01:00\n0, 3 %\n"
    reading = read(text)
    assert reading.rows("gpu_samples", "ts") == ["2026-03-14 23:59:00", None, "2026-03-15 00:01:00"]
    assert list(reading.rejects) == [5]
