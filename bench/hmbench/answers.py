# SPDX-License-Identifier: GPL-2.0
"""The tables of the performance page, one for each question, and the README's."""

import math
from fnmatch import fnmatchcase

from hmbench import instructions, starts, tables
from hmbench.catalog import WORKLOADS
from hmbench.results import Run, Spread, is_met
from hmbench.sides import (
    FUSE,
    HUGEMAPFS,
    MADVISE,
    MODULE,
    OURS,
    REMEDIES,
    SIDES,
    VARIANTS,
    XFS,
    Side,
)
from hmbench.tables import COLUMNS, MISSING, median_cell, table, time_cell, with_spread

# The workloads that answer each question, as shell patterns.
QUESTIONS = {
    "starts": "start-*",
    "dense": """warm-random cold-scan fill-* cold-dense* fragmented-scan numpy-sum safetensors
        *-warm lmdb-cold fio-rand-read fio-rand-write fio-seq-* fio-checkpoint fio-dax-128m""",
    "sparse": """habit-* sparse-commits cold-lookups cgroup-lookups lmdb-writemap lmdb-lookups
        sqlite-lookups rocksdb-lookups fio-rand-read-hinted""",
    "phases": "micro-* heap-*",
    "sharing": "shared-*",
    "calls": "open create stat-* pread-* pwrite-* sqlite-wal tree pgbench",
    "daemon": "daemon-*",
}
SPEED_QUESTIONS = ("starts", "dense", "sparse", "phases")
HEADLINE = [
    *(
        f"{each.name}/{part}"
        for each in starts.WORKLOADS
        for part in (starts.FIRST, starts.RESTARTED)
    ),
    "cold-scan",
    "warm-random",
    "sparse-commits",
    "cgroup-lookups",
]
# By how much a peer must beat hugemapfs to bring a further row into the README.
BEATEN = 2
# A median speed below this is a loss.
LOSS = 0.95
PEERS = (MADVISE, *REMEDIES)


def answers_to(question: str, workload: str) -> bool:
    return any(fnmatchcase(workload, pattern) for pattern in QUESTIONS[question].split())


def rows_of(run: Run, question: str) -> list[str]:
    """The workload with hugemapfs's worst row comes first. Those with no speed keep their order."""
    rows = [row for row in run.rows() if answers_to(question, row.partition("/")[0])]
    worst: dict[str, float] = {}
    for row in rows:
        speed = _speed(run, row, HUGEMAPFS)
        worst[_name(row)] = min(
            worst.get(_name(row), math.inf), speed.median if speed else math.inf
        )
    listed = {f"`{name}`": index for index, name in enumerate(WORKLOADS)}
    return sorted(rows, key=lambda row: (worst[_name(row)], listed.get(_name(row), 0)))


def title(row: str) -> str:
    name, _, part = row.partition("/")
    work = WORKLOADS[name].title if name in WORKLOADS else name
    return f"{work}: {part}" if part else work


def _name(row: str) -> str:
    return f"`{row.partition('/')[0]}`"


def _speed(run: Run, row: str, side: Side) -> Spread | None:
    return run.ratio(row, side.name, XFS.name, "speed")


def _speed_cell(speed: Spread | None) -> str:
    return _marked(speed, loses=bool(speed and speed.median < LOSS))


def _cost_cell(cost: Spread | None) -> str:
    return _marked(cost, loses=bool(cost and cost.median > 1 / LOSS))


def _marked(ratio: Spread | None, *, loses: bool) -> str:
    return f"**{with_spread(ratio)}**" if loses else with_spread(ratio)


def _best(run: Run, row: str, sides: tuple[Side, ...]) -> str:
    speeds = {side.name: speed for side in sides if (speed := _speed(run, row, side))}
    if not speeds:
        return MISSING
    best = max(speeds, key=lambda name: speeds[name].median)
    return f"{_speed_cell(speeds[best])} `{best}`"


SPEED_TITLES = ["hugemapfs", "With the module", "Best peer"]


def _speed_cells(run: Run, row: str) -> list[str]:
    return [*(_speed_cell(_speed(run, row, side)) for side in OURS), _best(run, row, PEERS)]


def _lead(run: Run, row: str) -> float:
    """Of the best peer over hugemapfs."""
    leads = (run.ratio(row, peer.name, HUGEMAPFS.name, "speed") for peer in PEERS)
    return max((lead.median for lead in leads if lead), default=0)


def _tally(run: Run, rows: list[str]) -> str:
    ours = [speed.median for row in rows if (speed := _speed(run, row, HUGEMAPFS))]
    losses, gains = sum(each < LOSS for each in ours), sum(each > 1 / LOSS for each in ours)
    behind = sum(_lead(run, row) > 1 / LOSS for row in rows)
    return (
        f"Of {len(ours)} rows, hugemapfs is slower than XFS in {losses} and faster in {gains}. "
        f"A peer beats it in {behind}."
    )


def speeds(run: Run, question: str) -> str:
    rows = rows_of(run, question)
    lines = [
        [
            _name(row),
            title(row),
            time_cell(run, row, XFS.name),
            *_speed_cells(run, row),
            _best(run, row, VARIANTS),
            str(run.rounds(row)),
        ]
        for row in rows
    ]
    titles = ["Name", "Work", "XFS's time", *SPEED_TITLES, "Variant", "Rounds"]
    return f"{_tally(run, rows)}\n\n{table(titles, lines)}" if rows else ""


def page_tables(run: Run) -> str:
    sides = [side.name for side in (XFS, *OURS, MADVISE)]
    lines = [
        [_name(row), title(row), *(median_cell(run, row, side, "page_tables") for side in sides)]
        for row in rows_of(run, "sharing")
    ]
    return table(["Name", "Work", *(f"`{side}`" for side in sides)], lines)


def call_costs(run: Run) -> str:
    columns = {
        "Time": (HUGEMAPFS, "seconds"),
        "CPU": (HUGEMAPFS, "cpu"),
        "Time with the module": (MODULE, "seconds"),
        "Time with `fuse=on`": (FUSE, "seconds"),
    }
    lines = [
        [
            _name(row),
            title(row),
            time_cell(run, row, XFS.name).removesuffix(" each"),
            *(
                _cost_cell(run.ratio(row, side.name, XFS.name, metric))
                for side, metric in columns.values()
            ),
            str(run.rounds(row)),
        ]
        for row in rows_of(run, "calls")
    ]
    return table(["Name", "Work", "XFS's time", *columns, "Rounds"], lines)


def daemon_costs(run: Run) -> str:
    phrases = {
        "daemon_share": "{} % of a core",
        "daemon_rss": "{} MiB at most",
        "until_huge": "95 % huge after {} s",
        "stall": "no load waited over {} ms",
    }

    def figures(row: str, side: str) -> str:
        return ", ".join(
            phrase.format(with_spread(figure, COLUMNS[metric][1]))
            for metric, phrase in phrases.items()
            if (figure := run.figure(row, side, metric))
        )

    lines = [
        [
            _name(row),
            title(row),
            *(figures(row, side.name) or MISSING for side in OURS),
            str(run.rounds(row)),
        ]
        for row in rows_of(run, "daemon")
    ]
    return table(["Name", "Work", "hugemapfs", "With the module", "Rounds"], lines)


def _rows_with(runs: list[Run], metric: str) -> list[str]:
    return list(dict.fromkeys(row for run in runs for row in run.rows(metric)))


def module_counts(runs: list[Run]) -> str:
    def change(run: Run, row: str, metric: str) -> str:
        cells = [median_cell(run, row, side.name, metric) for side in (XFS, MODULE)]
        return " → ".join(dict.fromkeys(cells))

    def by_kernel(row: str, metric: str) -> str:
        return "; ".join(dict.fromkeys(change(run, row, metric) for run in runs))

    lines = [
        [_name(row), *(by_kernel(row, metric) for metric in tables.COUNTS)]
        for row in _rows_with(runs, "faults")
    ]
    return table(["Name", *(COLUMNS[metric][0] for metric in tables.COUNTS)], lines)


def dax_counts(runs: list[Run]) -> str:
    def counts(run: Run, row: str, side: str) -> str:
        faults, huge = (median_cell(run, row, side, metric) for metric in ("faults", "huge"))
        return MISSING if faults == MISSING else f"{faults} ({huge} %)"

    def by_kernel(row: str, side: str) -> str:
        return "; ".join(dict.fromkeys(counts(run, row, side) for run in runs))

    lines = [
        [f"`{row}`", *(by_kernel(row, side) for side in SIDES)]
        for row in _rows_with(runs, "huge")
        if row not in _rows_with(runs, "span")
    ]
    return table(["Name", *(f"`{side}`" for side in SIDES)], lines)


def missed_targets(runs: list[Run]) -> str:
    judged = [
        (run, *each)
        for run in runs
        for each in (*tables.outcomes(run), *instructions.outcomes(run))
    ]
    lines = [
        tables.target_cells(f"{row} ({run.place})" if run.emulated else row, target, outcome)
        for run, row, target, outcome in judged
        if not is_met(target, outcome)
    ]
    count = f"{len(judged) - len(lines)} of {len(judged)} targets are met."
    return f"{count} These are not:\n\n{table(tables.TARGET_TITLES, lines)}" if lines else count


def conditions(run: Run) -> str:
    sizes = ", ".join(
        f"{name} {tables.mib(run.scale[name])}" for name in ("dense", "sparse", "database", "minor")
    )
    parts = [f"Commit {run.commit}; {'; '.join(run.machine.values())}. Sizes in MiB: {sizes}."]
    if "loop" in run.machine.get("device", ""):
        parts.insert(0, "**No real NVMe or pmem was used:** these times come from a loop image.")
    parts += [f"`{name}` did not run: {why}." for name, why in run.skipped.items()]
    parts += [f"**`{name}` failed** {error.splitlines()[0]}" for name, error in run.failed.items()]
    return "\n".join(parts)


def provenance(runs: list[Run]) -> str:
    """For the guests' tables: what differs between runs is named once for each value."""

    def each(values: list[str]) -> str:
        return " and ".join(dict.fromkeys(values))

    failures = [f"**`{name}` failed** on {run.place}." for run in runs for name in run.failed]
    commits = each([run.commit for run in runs])
    kernels = each([run.machine["kernel"] for run in runs])
    line = f"Counts from emulation, at commit {commits}, on {kernels}."
    return "\n".join([line, *failures])


def headline(run: Run) -> str:
    """The README's table. A row that is not fixed enters it only by losing."""
    timed = [row for row in run.rows() if row not in rows_of(run, "sharing")]
    ours = {row: speed for row in timed if (speed := _speed(run, row, HUGEMAPFS))}
    calls = rows_of(run, "calls")
    kinds = {
        " (worst with a mapping)": [row for row in ours if row not in calls],
        " (worst without a mapping)": [row for row in ours if row in calls],
    }
    worst = {
        min(rows, key=lambda row: ours[row].median): note for note, rows in kinds.items() if rows
    }
    beaten = [row for row in ours if _lead(run, row) >= BEATEN]
    lines = [
        [title(row) + worst.get(row, ""), *_speed_cells(run, row), str(run.rounds(row))]
        for row in dict.fromkeys([*HEADLINE, *beaten, *worst])
    ]
    rule = f"""\
Speed against stock XFS, above 1 being faster: the median, the range of the rounds, and in bold a
median below {LOSS}. The first {len(HEADLINE)} rows are fixed. Then come every other row in which
a peer is at least {BEATEN} times as fast as hugemapfs, and hugemapfs's two worst rows:
with a mapping, and without one."""
    return f"{rule}\n\n{table(['Work', *SPEED_TITLES, 'Rounds'], lines)}"
