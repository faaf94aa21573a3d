"""Slurm's policy, from `scontrol`, `sacctmgr` and `sshare`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from gpukit._formats import Format, Log, Rows
from gpukit._formats.numbers import number
from gpukit._formats.policy import Entry, Setting, policy_rows
from gpukit._formats.schedulers.listings import date_line
from gpukit._formats.schedulers.records import clock_seconds
from gpukit._formats.schedulers.slurm_table import WORD, Columns, SlurmTable
from gpukit._formats.schedulers.slurm_values import count_of, expand_hosts
from gpukit._formats.units import MIB
from gpukit._recipes import RECIPES

# Only these are stored, since the rest of a configuration can hold secrets.
_SCHEDULING = re.compile(
    r"(?:Priority|Preempt|Scheduler|Select|Topology|FairShare|Purge)\w+|AccountingStorage(?:Enforce|TRES)"
    r"|ClusterName|PrivateData|EnforcePartLimits|GresTypes|JobRequeue|JobSubmitPlugins|KillWait|Licenses"
    r"|OverTimeLimit|ResvOverRun|SLURM_VERSION"
)
_UNSET = {"", "(null)", "n/a", "none", "unlimited", "infinite", "unknown"}
_PARAMETER_LISTS = ("SchedulerParameters", "PreemptParameters", "PriorityParameters")
_RECORDS = {
    "PartitionName": "partition",
    "ReservationName": "reservation",
    "SwitchName": "switch",
    "BlockName": "switch",
}
_NO_RESERVATIONS = "No reservations in the system"
_PAIR = re.compile(r"(?<!\S)(\w+)=(\S*)")

# Each column by the name that `sacctmgr modify` takes, then by its other headings.
_SPELLINGS = """
    Cluster, Name, Account, User, Partition, ParentName ParName, Fairshare Share Shares RawShares, RawUsage,
    Priority, QOS, DefaultQOS DefQOS, GraceTime, Preempt, PreemptExemptTime, PreemptMode, Flags, LimitFactor,
    UsageFactor, UsageThreshold UsageThres, GrpJobs, GrpJobsAccrue, GrpSubmitJobs GrpSubmit, GrpTRES,
    GrpTRESMins, GrpTRESRunMins GrpTRESRunMin, GrpWall, MaxJobs, MaxJobsAccrue, MaxSubmitJobs MaxSubmit,
    MaxWall, MaxJobsPerUser MaxJobsPU, MaxJobsPerAccount MaxJobsPA, MaxSubmitJobsPerUser MaxSubmitPU,
    MaxSubmitJobsPerAccount MaxSubmitPA, MaxJobsAccruePerUser MaxJobsAccruePU, MaxTRESPerJob MaxTRES,
    MaxJobsAccruePerAccount MaxJobsAccruePA, MaxTRESPerNode, MaxTRESMinsPerJob MaxTRESMins,
    MaxTRESPerUser MaxTRESPU, MaxTRESPerAccount MaxTRESPA, MaxTRESRunMinsPerUser MaxTRESRunMinsPU,
    MaxTRESRunMinsPerAccount MaxTRESRunMinsPA, MinTRESPerJob MinTRES, MinPrioThreshold MinPrioThres,
    StartTime TimeStart Start, EndTime TimeEnd End, Nodes NodeName NodeNames, TRES, AdminLevel Admin,
    Coordinators CoordAccounts"""
_NAMES = {word.lower(): words[0] for words in map(str.split, _SPELLINGS.split(",")) for word in words}
_OF_USAGE = "normshares|normusage|effectvusage|levelfs|tresrunmins"  # worked out from shares and usage


def _amount(text: str) -> float | None:
    """A number, yes or no, or a duration in seconds."""
    if ":" in text:
        return clock_seconds(text)
    if found := re.fullmatch(r"(-?[\d.,]+(?:E[-+]\d\d)?)(?: (sec|min))?", text):
        amount = number(found[1])
        return amount and amount * (60 if found[2] == "min" else 1)
    return {"yes": 1, "no": 0}.get(text.lower())


def _per_resource(name: str, item: str) -> Setting:
    """`gres/gpu:a100=4` or `mem=64G`. In a list of weights, `mem=0.25G` is the weight of each GiB."""
    tres, _, text = item.lower().partition("=")
    digits, unit = text.rstrip("kmgtp"), text.lstrip("-.0123456789")
    size = MIB.get(unit, 1) if tres == "mem" else count_of(f"1{unit}") or 1
    amount = number(digits)
    amount = amount and (amount / size if "Weight" in name else amount * size)
    gpu = re.fullmatch(r"gres/gpu(?::(.+))?", tres)
    return Setting(name, item, amount, "gpu" if gpu else tres, gpu[1] if gpu else None)


def _settings(log: Log, pairs: dict[str, str]) -> list[Setting]:
    settings = []
    for name, text in pairs.items():
        if text.lower() in _UNSET:
            continue
        log.tally("values cut short, which -P would have printed whole", text.endswith("+"))
        if name in _PARAMETER_LISTS:
            parameters = (item.partition("=") for item in text.split(","))
            settings += _settings(log, {key: value or "yes" for key, _, value in parameters})
        elif "TRES" in name and "=" in text:
            settings += [_per_resource(name, item) for item in text.split(",")]
        elif name == "Switches":
            settings.append(Setting(name, ",".join(expand_hosts(text) or [text])))
        else:
            hosts = expand_hosts(text) if name == "Nodes" else None
            log.tally("node lists that could not be read", name == "Nodes" and hosts is None)
            settings.append(Setting(name, text, _amount(text), hosts=hosts))
    return settings


def _from_scontrol(log: Log) -> Iterator[Entry]:
    """`Key = value` lines of a configuration and `Key=value` records, which may share a file."""
    # This one has slurmdbd.conf's own PrivateData, which is the one that sacct obeys, after slurm.conf's.
    kind = "accounting" if log.has("^SlurmDBD configuration") else "scheduler"
    found: list[tuple[Entry, dict[str, str]]] = []
    config: dict[str, str] = {}
    record: dict[str, str] = {}
    date = None
    lines = (chunk.select("line", "text", stamp=date_line()) for chunk in log.chunks())
    for line, text, stamp in (row for chunk in lines for row in chunk.iter_rows()):
        text = text.strip(' \t";,')
        name, is_config, value = (part.strip() for part in f"{text} ".partition(" = "))
        if stamp and "=" not in text:
            date = stamp
        elif text.startswith("Configuration data as of "):
            found.append((Entry(line, kind, kind, ts=date or text.partition(" of ")[2]), config := {}))
        elif is_config and _SCHEDULING.fullmatch(name):
            if not any(pairs is config for _, pairs in found):
                found.append((Entry(line, kind, kind, ts=date), config))
            config[name] = value
        elif is_config and name == "AuthInfo":  # a requeued job is held for this long
            config.update(re.findall(r"\b(cred_expire)=(\d+)", value))
        elif opening := re.match(rf"({'|'.join(_RECORDS)})=(\S+)", text):
            entry = Entry(line, f"scontrol {_RECORDS[opening[1]]}", _RECORDS[opening[1]], opening[2], ts=date)
            found.append((entry, record := dict(_PAIR.findall(text, opening.end()))))
        elif text == _NO_RESERVATIONS:
            yield Entry(line, "scontrol reservation", "reservation", ts=date)
        elif is_config or not re.match(r"(?!NodeName=(?!.*CoreIDs)|Comment=)\w+=", text):
            record = {}
        else:
            record.update(_PAIR.findall(text))
    for entry, pairs in found:
        entry.named_cluster = pairs.get("ClusterName")
        yield _with_settings(log, entry, pairs)


def _with_settings(log: Log, entry: Entry, pairs: dict[str, str]) -> Entry:
    entry.started_at, entry.ended_at = pairs.pop("StartTime", None), pairs.pop("EndTime", None)
    entry.settings = _settings(log, pairs)
    return entry


def _columns(needed: set[str], telling: str, foreign: set[str]) -> Columns:
    """A table that has all the `needed` columns, one that matches `telling`, and none that is `foreign`."""
    used = {name.lower(): WORD for name in _NAMES.values()}
    aliases = {heading: name.lower() for heading, name in _NAMES.items()}

    def accepts(names: set[str]) -> bool:
        is_told = any(re.match(telling, name) for name in names & used.keys())
        return needed <= names and is_told and not names & (foreign | {"jobid", "jobidraw", "job_id"})

    return Columns("sacctmgr", used, aliases, {_OF_USAGE: WORD}, accepts, looks_like_row="(?!)")


_QOS = _columns({"name"}, "grp|max|min|preempt|usage|priority", {"starttime", "account", "user", "nodes"})
_ASSOCIATIONS = _columns({"account"}, "grp|max|fairshare|parentname", {"starttime"})
_RESERVATIONS = _columns({"name", "starttime", "endtime"}, "flags|tres", {"user", "qos"})
_USERS = _columns({"user", "adminlevel"}, "coordinators", {"account"})


def _from_table(log: Log, columns: Columns, kind: str, key: str) -> Iterator[Entry]:
    """Columns that a later Slurm adds are kept too, under their headings."""
    printed = SlurmTable(log, columns).names
    table = SlurmTable(log, replace(columns, used=columns.used | dict.fromkeys(printed - {""}, WORD)))
    # A table that shows no limits, such as sshare's, must not replace one that does.
    export = f"sacctmgr {kind}" + " and limits" * ("grptres" in printed)
    for rows in table:
        dates = table.listings.times().select("listing", pl.col("ts").dt.to_string("%FT%T%:z"))
        for row in rows.join(dates, "listing", maintain_order="left").drop("listing").iter_rows(named=True):
            entry = Entry(row.pop("line"), export, kind, ts=row.pop("ts"))
            pairs = {_NAMES.get(name, name): text for name, text in row.items() if text}
            entry.name, entry.user_name = pairs.pop(key, None), pairs.pop("User", None)
            entry.named_cluster, entry.queue = pairs.pop("Cluster", None), pairs.pop("Partition", None)
            if not entry.name or "+" in (entry.name[-1], (entry.user_name or " ")[-1]):
                log.reject(entry.line, "its name is missing or cut short; export with -P")
            else:
                yield _with_settings(log, entry, pairs)


def _associations(log: Log) -> Iterator[Entry]:
    """sshare, and sacctmgr's `tree`, show an account's parent only by indenting the account."""
    texts = dict(Log(log.path, log.options, log.name).lines())
    is_sshare = log.has(r"\bRawUsage\b|\bRawShares\b")
    # sshare's FairShare is the factor that results, where sacctmgr's is the shares.
    aliases = _ASSOCIATIONS.aliases | ({"fairshare": "levelfs"} if is_sshare else {})
    margin = " " * log.has(r"[|,;\t] Account\b")
    above: list[tuple[int, str | None]] = []
    for entry in _from_table(log, replace(_ASSOCIATIONS, aliases=aliases), "association", "Account"):
        if is_sshare:
            entry.export = "sshare"
            entry.settings = [one for one in entry.settings if one.setting in ("Fairshare", "RawUsage")]
        cell = re.search(rf'(?:^|[|,;\t"]){margin}( *){re.escape(entry.name or "")}\b', texts[entry.line])
        if cell and not entry.user_name:
            above = [(depth, name) for depth, name in above if depth < len(cell[1])]
            if above and above[0][0] == 0 and all(one.setting != "ParentName" for one in entry.settings):
                entry.settings.append(Setting("ParentName", above[-1][1]))
            above.append((len(cell[1]), entry.name))
        yield entry


def _reservations(log: Log) -> Iterator[Entry]:
    past = list(_from_table(log, _RESERVATIONS, "reservation", "Name"))
    if past and not log.has(r"\bNodeNames?\b"):
        log.warn(f"it names no nodes, so its reservations hold none. Use: {RECIPES['reservations.txt']}")
    return iter(past or [Entry(1, "sacctmgr reservation", "reservation")])


def _format(
    name: str, summary: str, detect: Callable[[Log], bool], read: Callable[[Log], Iterator[Entry]]
) -> Format:
    record = RECIPES[f"{name}.txt"]
    return Format(
        f"slurm-{name}", "Policy", summary, record, detect, lambda log: policy_rows(log, read(log)), -9
    )


def _starts(pattern: str) -> Callable[[Log], bool]:
    return lambda log: log.has(rf'^[ \t"]*(?:{pattern})')


CONFIG = _format(
    "config",
    "Priority weights, backfill, preemption",
    _starts(r"Configuration data as of|(?:SchedulerType|PriorityWeightAge) += "),
    _from_scontrol,
)
PARTITIONS = _format(
    "partitions", "Partitions", _starts(r"PartitionName=(?s:.*?)\bTotalNodes="), _from_scontrol
)
TOPOLOGY = _format("topology", "Switches or blocks", _starts(r"(?:Switch|Block)Name=\S"), _from_scontrol)
PLANNED = _format(
    "reservations-now",
    "Present and planned reservations",
    _starts(rf"ReservationName=\S|{_NO_RESERVATIONS}"),
    _from_scontrol,
)
RESERVATIONS = _format("reservations", "Past reservations", _RESERVATIONS.detect, _reservations)
QOS = _format("qos", "QOS and limits", _QOS.detect, lambda log: _from_table(log, _QOS, "qos", "Name"))
ASSOCIATIONS = _format(
    "assoc", "Accounts, shares and limits; sshare too", _ASSOCIATIONS.detect, _associations
)
USER = _format("user", "Your rights", _USERS.detect, lambda log: _from_table(log, _USERS, "viewer", "User"))

# Exports that add nothing, by how they start, and the export that has the same facts.
_REPORTS = {
    r"^Current Association Manager state": "sacctmgr's qos and assoc",
    r"^\W*JOBID\b.*\bPRIORITY\b.*\b(?:SITE|AGE|FAIRSHARE)\b": "scontrol show config",  # sprio
    r"^(?:Usage|Time) reported in|^\W*Cluster\W.*\bAllocated\W+Down\b": "sacct",  # sreport
    r"^ *(?:SlurmctldHost|ControlMachine)=": "scontrol show config",  # slurm.conf, which omits defaults
}


def _pass_over(log: Log) -> Iterator[Rows]:
    better = next((export for pattern, export in _REPORTS.items() if log.has(pattern)), "gpukit pull")
    log.note(f"it is not needed: the same facts are taken from {better}")
    return iter(())


REPORTS = Format(
    name="slurm-reports",
    kind="Policy",
    summary="Skipped: sprio, sreport, assoc_mgr, slurm.conf",
    record="gpukit pull",
    detect=lambda log: any(map(log.has, _REPORTS)),
    read=_pass_over,
    precedence=1,
)
