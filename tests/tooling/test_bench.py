# SPDX-License-Identifier: GPL-2.0
"""Every benchmark runs at a tiny size, notices wrong data, and is reported truly."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import BUILD
from harness.properties import seeded
from hmbench import BENCH, answers, catalog, mappings, page, results, runner, starts, tables
from hmbench.lab import lab_on
from hmbench.results import Run, Sample
from hmbench.scale import SCALES
from hmbench.sides import HUGEMAPFS, RUN, XFS
from hmbench.trial import Trial
from hmbench.usage import Census
from hmlab import MIB
from hmlab.process import LabError, run

TOP = BENCH.parent
DRIVER = ["env", f"PYTHONPATH={BENCH}:{TOP / 'tools'}", sys.executable, "-m", "hmbench"]
TINY = SCALES["tiny"]
PUBLISHED = TOP / "docs/performance/results.json"


def _measure(tmp_path, *arguments):
    report = tmp_path / "results.json"
    command = [*DRIVER, "measure", "--build", BUILD, "--scale=tiny", *arguments]
    report.write_text(run(*command, timeout=170).stdout)
    (result,) = results.load(report)
    return result


def _copy_of_page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text((TOP / "docs/performance.md").read_text())
    return path


def _ran(result):
    return {(sample.workload, sample.side) for sample in result.samples}


@pytest.mark.on("loop")
def test_every_workload_runs_in_a_users_directory_and_leaves_it_as_it_was(control, tmp_path):
    directory = control / "two words: 50%"
    directory.mkdir()
    (directory / "mine").write_text("kept")
    result = _measure(tmp_path, "--dir", directory, "--sides=hugemapfs,readahead", "*")

    # Only tools/dev bench installs PostgreSQL and Faiss.
    lacking = {name for name in ("pgbench", "start-vectors") if catalog.WORKLOADS[name].lacks()}
    assert set(result.skipped) == {"readahead", "fragmented-scan", *lacking}
    assert _ran(result) == {(n, "hugemapfs") for n in catalog.WORKLOADS if n not in result.skipped}
    assert all(sample.metrics["seconds"] > 0 for sample in result.samples)
    assert [(path.name, path.read_text()) for path in directory.iterdir()] == [("mine", "kept")]


def test_the_peers_are_what_they_claim_and_reach_the_page(scratch, tmp_path):
    names = ["warm-random", "cold-scan", "sparse-commits", "cold-dense", "micro", "shared-cold"]
    result = _measure(
        tmp_path, "--sides=xfs,xfs-4k,madvise,readahead,read-first,direct,anonymous", *names
    )

    def figure(row, side, metric):
        return result.figure(row, side, metric).median

    for side in ("xfs", "madvise", "readahead", "direct"):
        assert TINY.dense <= figure("cold-scan", side, "read") < TINY.dense + MIB
    assert TINY.dense <= figure("cold-dense", "read-first", "read") < TINY.dense + MIB
    assert figure("warm-random", "xfs", "read") == 0
    assert figure("warm-random", "xfs", "huge") == 0
    assert figure("micro-touch/first touch/1t", "xfs-4k", "huge") == 0
    assert figure("warm-random", "madvise", "huge") == 1
    assert figure("warm-random", "anonymous", "huge") == 1
    assert result.ratio("sparse-commits", "madvise", "xfs", "written").median > 10
    huge, small = (figure("shared-cold", side, "page_tables") for side in ("madvise", "xfs"))
    assert huge < small / 2

    path = _copy_of_page(tmp_path)
    run(*DRIVER, "report", "--page", path, tmp_path / "results.json")
    text = path.read_text()
    assert answers.page_tables(result) + "\n\n![" in text
    assert "(page/phases-sets.svg)" in text
    for question in ("dense", "sparse", "phases"):
        assert answers.speeds(result, question) + "\n\n![" in text
        assert f"(page/{question}.svg)" in text
        labels = "".join(ElementTree.parse(tmp_path / f"page/{question}.svg").getroot().itertext())
        assert "madv" in labels.lower()


def test_instruction_counts_reach_the_page_with_a_missed_target_marked(tmp_path):
    def counted(kernel, ours):
        samples = [
            Sample("`stat`", "", side, 0, {"instructions": count, "guest_instructions": 2000})
            for side, count in (("xfs", 1000), ("module", ours))
        ]
        place, machine = f"guest-{kernel}-instructions", {"kernel": kernel}
        return Run(place, emulated=True, dax=False, machine=machine, scale={}, samples=samples)

    path = _copy_of_page(tmp_path)
    page.publish([counted("6.12", 1500), counted("7.3", 1501)], path)
    text = path.read_text()
    assert "`stat` | 1,000; 1,000 | 1.50; **1.50** | 1.5 " in text
    assert "`stat` (guest-7.3-instructions)" in text
    assert "`stat` (guest-6.12-instructions)" not in text


@pytest.mark.on("loop")
def test_a_restarted_program_finds_its_file_cold_again(control, tmp_path):
    result = _measure(tmp_path, "--dir", control, "--sides=xfs,hugemapfs", "start-model")
    for row in ("start-model/first run", "start-model/restarted"):
        for side in ("xfs", "hugemapfs"):
            assert result.figure(row, side, "read").median >= TINY.dense


@pytest.mark.on("loop")
def test_the_run_side_starts_its_program_under_hugemap_run(volume, scratch):
    with lab_on(volume, scratch, BUILD, TINY, owns_device=True, emulated=False) as lab:
        for side in (HUGEMAPFS, RUN):
            with ExitStack() as cleanup:
                shown = run(*Trial(lab, side, 0, cleanup).command("env")).stdout
            assert ("libhugemap" in shown) == (side is RUN)


@pytest.mark.on("nvme", "dax")
def test_a_guest_reports_counts_and_no_time(setup, control, tmp_path):
    name, row = ("micro-touch", "micro-touch/first touch/1t") if setup.dax else ("cold-scan",) * 2
    peer = "tuned-dax" if setup.dax else "xfs"
    result = _measure(tmp_path, "--dir", control, f"--sides={peer},module", name)

    assert _ran(result) == {(name, peer), (name, "module")}
    assert result.figure(row, peer, "huge").median == setup.dax
    assert result.figure(row, "module", "faults").median > 0
    printed = "".join(tables.details(result))
    assert "Faults" in printed
    assert "speed" not in printed.lower()


@pytest.mark.on("loop")
@pytest.mark.parametrize("name", ["cold-scan", "cold-dense", "warm-random", "fio-seq-read"])
def test_wrong_data_fails_a_workload(volume, scratch, name):
    def attempt(lab):
        with ExitStack() as cleanup:
            catalog.WORKLOADS[name].run(Trial(lab, XFS, 0, cleanup))

    with lab_on(volume, scratch, BUILD, TINY, owns_device=True, emulated=False) as lab:
        attempt(lab)
        fio = name.startswith("fio")
        data = lab.directory / "fio_data/fio-read.data" if fio else lab.dataset(mappings.dense_file)
        with data.open("r+b") as file:
            file.seek(MIB)
            file.write(bytes(MIB))
        with pytest.raises(LabError, match="verify" if fio else "wrong results"):
            attempt(lab)


@pytest.mark.on("loop")
@pytest.mark.parametrize(
    ("name", "dataset"), [("start-model", starts.tensors), ("start-columns", starts.arrow_table)]
)
def test_a_wrong_answer_fails_a_program(volume, scratch, name, dataset):
    with lab_on(volume, scratch, BUILD, TINY, owns_device=True, emulated=False) as lab:
        with lab.dataset(dataset).open("r+b") as file:
            file.seek(MIB)
            file.write(bytes(64))
        with ExitStack() as cleanup, pytest.raises(LabError, match="wrong results"):
            catalog.WORKLOADS[name].run(Trial(lab, XFS, 0, cleanup))


@pytest.mark.on("loop")
def test_a_control_is_beneath_no_lower_and_beside_no_daemon(volume, scratch):
    with lab_on(volume, scratch, BUILD, TINY, owns_device=True, emulated=False) as lab:
        with ExitStack() as cleanup:
            ours = Trial(lab, HUGEMAPFS, 0, cleanup)
            inode = ours.cold(mappings.dense_file).stat().st_ino
            assert ours.daemon_rss() >= Census().peak_rss(ours.mount.pid) > 0
            with pytest.raises(LabError, match="watches the volume"):
                Trial(lab, XFS, 0, cleanup)
        with ExitStack() as cleanup:
            control = Trial(lab, XFS, 0, cleanup).cold(mappings.dense_file)
            assert control.stat().st_ino == inode
            assert not control.is_relative_to(ours.mount.lower)


@pytest.mark.parametrize("job", sorted(BENCH.glob("*.fio")), ids=lambda job: job.stem)
def test_fio_accepts_each_job_as_it_is(job, tmp_path):
    parsed = run("fio", "--parse-only", "--warnings-fatal", f"--directory={tmp_path}", job)
    assert not parsed.stderr


def test_cpu_time_includes_children_dead_and_alive():
    burn = "import time\nwhile time.process_time() < 0.2: pass\n"
    script = f'"$0" -c "{burn}"; "$0" -c "{burn}print(flush=True); input()"; :'
    command = ["sh", "-c", script, sys.executable]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        used = Census().family(shell.pid)
        shell.communicate(b"\n")
    # Each of the four counts in ticks may be rounded down.
    assert used.cpu > 0.37
    assert used.user + used.system > 0.35


def test_cpu_time_of_a_command_is_not_rounded_to_ticks():
    for _ in range(5):
        before = Census().descendants(os.getpid())
        run("true")
        assert Census().descendants(os.getpid()).minus(before).cpu > 0


def _run_of(row, seconds_by_side, *, emulated=False):
    samples = [
        Sample(row, "", side, turn, {"seconds": seconds})
        for side, rounds in seconds_by_side.items()
        for turn, seconds in enumerate(rounds)
    ]
    return Run("here", emulated, False, {"kernel": "Linux"}, asdict(TINY), samples)


@seeded
@given(st.lists(st.floats(0.001, 100), min_size=1, max_size=7), st.floats(0.1, 10))
def test_a_slow_round_cancels_out_of_the_ratio(stock, factor):
    result = _run_of("cold-scan", {"xfs": stock, "hugemapfs": [time / factor for time in stock]})
    ratio = result.ratio("cold-scan", "hugemapfs", "xfs", "speed")
    assert [ratio.low, ratio.median, ratio.high] == pytest.approx([factor] * 3)


@pytest.mark.parametrize(
    ("row", "seconds", "verdict"),
    [
        ("cold-scan", 0.5, "| met"),
        ("cold-scan", 0.7, "**missed**"),
        ("heap-sort/sort", 1.2, "**missed**"),
        ("pread-4k", 1.1, "| met"),
        ("pread-4k", 1.3, "**missed**"),
    ],
)
def test_targets_are_judged_but_never_on_emulated_times(row, seconds, verdict):
    times = {"xfs": [1], "hugemapfs": [seconds]}
    assert verdict in tables.details(_run_of(row, times))[-1]
    assert (row in answers.missed_targets([_run_of(row, times)])) == ("missed" in verdict)
    assert not list(tables.outcomes(_run_of(row, times, emulated=True)))


def test_every_workload_answers_one_question():
    for name in catalog.WORKLOADS:
        assert sum(answers.answers_to(question, name) for question in answers.QUESTIONS) == 1, name


def test_the_readme_gets_its_fixed_rows_our_defeats_and_our_worst():
    result = _run_of("cold-scan", {"xfs": [1, 1, 1], "hugemapfs": [1, 0.5, 0.25]})
    for row, times in {
        "numpy-sum": {"hugemapfs": [0.01], "madvise": [1]},
        "fio-rand-write": {"hugemapfs": [0.2], "madvise": [0.1]},
        "lmdb-warm": {"hugemapfs": [1.25]},
        "create": {"hugemapfs": [2]},
        "open": {"hugemapfs": [4]},
    }.items():
        result.samples += _run_of(row, {"xfs": [1], **times}).samples
    lines = [line for line in answers.headline(result).splitlines() if line.startswith("| ")][1:]
    ours = {cells[1].strip(): cells[2].strip() for cells in (line.split("|") for line in lines)}

    assert list(ours)[:-3] == [answers.title(row) for row in answers.HEADLINE]
    assert ours["Cold scan"] == "2.00 (1.00\N{EN DASH}4.00)"
    assert list(ours.items())[-3:] == [
        (answers.title("fio-rand-write"), "5.00"),
        ("LMDB: warm gets (worst with a mapping)", "**0.80**"),
        ("open and close (worst without a mapping)", "**0.25**"),
    ]


def test_a_table_starts_with_its_worst_row_and_counts_its_losses():
    result = _run_of("cold-scan", {"xfs": [1], "hugemapfs": [0.5], "readahead": [0.25]})
    result.samples += _run_of("fill-new", {"xfs": [1, 1, 1], "hugemapfs": [2, 2, 0.5]}).samples
    tally, _, _, _, first, second = answers.speeds(result, "dense").splitlines()
    assert "slower than XFS in 1 and faster in 1. A peer beats it in 1." in tally
    assert "**0.50 (0.50\N{EN DASH}2.00)**" in first
    assert "4.00 `readahead`" in second


def test_publishing_replaces_a_place_whole_and_dates_the_rest(tmp_path):
    path = _copy_of_page(tmp_path)
    guest, *_ = (each for each in results.load(PUBLISHED) if each.emulated)
    first = _run_of("numpy-sum", {"xfs": [1], "hugemapfs": [1]})
    second = _run_of("open", {"xfs": [1], "hugemapfs": [3]})
    guest.commit, first.commit, second.commit = "0ddba11", "5ca1ab1e", "f005ba11"
    page.publish([guest, first], path)
    page.publish([second], path)

    assert results.load(tmp_path / "page/results.json") == [guest, second]
    assert [plot.name for plot in (tmp_path / "page").glob("*.svg")] == ["calls.svg"]
    text = path.read_text()
    assert "at commit 0ddba11" in text
    assert "Commit f005ba11" in text
    assert "5ca1ab1e" not in text
    assert "**3.00**" in text


@seeded
@given(st.dictionaries(st.text("abcdef", min_size=1), st.integers(1, 7), min_size=1), st.data())
def test_a_run_cut_short_has_a_share_of_each_workload(rounds, data):
    entries = runner.schedule(rounds)
    for name, count in rounds.items():
        assert [turn for other, turn in entries if other == name] == list(range(count))
    done = Counter(name for name, _ in entries[: data.draw(st.integers(0, len(entries)))])
    furthest = max((done[name] for name in rounds if rounds[name] >= 3), default=0)
    for name, count in rounds.items():
        if count >= 3 or furthest > 3:
            assert done[name] >= min(furthest - 1, count)


@pytest.mark.on("loop")
def test_only_two_rounds_start_after_the_time_limit(control, tmp_path):
    options = ["--dir", control, "--sides=xfs", "--rounds=3"]
    for minutes, rounds in ((0, 2), (10, 3)):
        result = _measure(tmp_path, *options, f"--minutes={minutes}", "open", "create")
        assert [result.rounds("open"), result.rounds("create")] == [rounds, rounds]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cold-scam"], "no workload is named 'cold-scam'"),
        (["--sides", "xfs,ext4"], "no side is named 'ext4'"),
        (["--rounds", "0"], "not a number of 1 or more"),
        (["--dir", "/proc"], "/proc is on proc, not on XFS"),
        (["--dir", os.devnull], "is not a directory"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    refusal = run(TOP / "tools/dev", "bench", "--list", *arguments, check=False)
    assert refusal.returncode
    assert message in refusal.stderr


def test_part_of_a_run_is_not_published():
    refusal = run(TOP / "tools/dev", "bench", "--list", "--publish", "cold-scan", check=False)
    assert refusal.returncode
    assert "takes a whole run" in refusal.stderr


def test_other_json_is_not_taken_for_results(tmp_path):
    path = tmp_path / "other.json"
    path.write_text(json.dumps({"runs": [{"place": "here"}]}))
    with pytest.raises(LabError, match="does not hold benchmark results"):
        results.load(path)
