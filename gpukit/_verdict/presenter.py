"""A verdict's set phrases, and its sections for a terminal, a notebook or a report. All show the same."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpukit import _text as words
from gpukit._verdict.cause import Finding, cause_named

if TYPE_CHECKING:
    from gpukit._verdict.result import Effect, Plan, Remedy, Verdict

_WIDTH = 100
_MOST_SIGNS = 6
_MOST_EFFECTS = 5  # of those who gain, and of those who lose
_ANSWERS = {"yes": "enough", "marginal": "perhaps enough", "no": "not enough", "unknown": "not judged"}
_TEMPLATE = Path(__file__).with_name("verdict.html")


class Item(NamedTuple):
    text: str
    details: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    table: tuple[tuple[str, ...], ...] = ()  # the first row is its head


def yes(gpus: float | None, condition: str = "") -> str:
    return f"Yes: {_gpus_are(gpus)} enough{condition}."


def no(gpus: float | None, more: str = "") -> str:
    return f"No: {_gpus_are(gpus)} not enough{more}."


def perhaps(gpus: float | None, condition: str) -> str:
    return f"Perhaps: {'the GPUs' if gpus is None else words.count(gpus, 'GPU')} may be enough{condition}."


def _gpus_are(gpus: float | None) -> str:
    return "the GPUs are" if gpus is None else f"{words.count(gpus, 'GPU')} {'is' if gpus == 1 else 'are'}"


def buy_nothing(waste: Finding | None) -> str:
    return f"Buy nothing. {waste.advice}" if waste else "Buy nothing now, and look again in a quarter."


def promise(step: "Plan | Remedy") -> str:
    """The share, and which jobs it is of: "96% of jobs on time, apart from those of user ann"."""
    kinds = {"qos": "in QOS", "queues": "in partition", "users": "of user", "days": "submitted on"}
    apart = words.listing(f"{kinds[kind]} {words.listing(names, 3)}" for kind, names in step.excludes.items())
    return (
        f"{words.share(step.on_time_share)} of jobs on time{f', apart from those {apart}' if apart else ''}"
    )


def obstacle(cause: str) -> str:
    """A full pool is not yet a shortage: waste fills it too."""
    return "No GPUs free" if cause == "capacity" else cause_named(cause).title


def remedy_names(causes: tuple[str, ...]) -> str:
    return words.listing((cause_named(cause).remedy for cause in causes), len(causes))


def sections(verdict: "Verdict") -> dict[str, list[Item]]:
    several = len(verdict.pools) > 1
    signs = [_about(sign.pool, f"{sign.summary} {sign.advice}", several) for sign in verdict.signs]
    if len(signs) > _MOST_SIGNS + 1:
        rest = len(signs) - _MOST_SIGNS
        signs[_MOST_SIGNS:] = [Item(f"{rest} more are in the JSON (--json, or to_dict()).")]
    every = {
        "Confidence": [Item(verdict.confidence)],
        "Warnings": [Item(warning) for warning in verdict.warnings],
        "Plan": list(_plan(verdict)),
        "Evidence": [Item(line) for line in _evidence(verdict)],
        "Pools": [Item(_pool_line(pool)) for pool in verdict.pools if several],
        "Findings, the most costly first": list(_findings(verdict)),
        "Remedies, each replayed alone": [
            _about(remedy.pool, f"{remedy.action}: {promise(remedy)}", several) for remedy in verdict.remedies
        ],
        "Also worth a look": signs,
        "Not checked": list(_not_checked(verdict)),
    }
    return {title: items for title, items in every.items() if items}


def _plan(verdict: "Verdict") -> Iterator[Item]:
    """Of the worst pool."""
    worst = verdict.pools[0] if verdict.pools else verdict
    plans = {"Recommended": worst.plan, "Runner-up": worst.runner_up, "Could do": worst.spare}
    for label, plan in plans.items():
        if plan:
            yield Item(f"{label}: {plan.action}, for {promise(plan)}.")
        if plan and plan is worst.plan:
            if plan.slurm_conf:
                yield Item("Set these in slurm.conf, and restart slurmctld:", commands=plan.slurm_conf)
            if plan.commands:
                yield Item("In Slurm, an administrator would run:", commands=plan.commands)
            yield from effects(plan.effects)
    if needed := worst.gpus_needed:
        condition = f", if you {remedy_names(needed.assumes)}" if needed.assumes else ""
        size, used = words.span(needed.low, needed.high), needed.added_allocated_share
        added = "" if used is None else f" The added GPUs would be allocated {words.share(used)} of the time."
        yield Item(f"With no margin for growth, the pool needs {size} GPUs{condition}.{added}")


def effects(every: Sequence["Effect"]) -> Iterator[Item]:
    """Those whose waits move most, either way. A group that has all the jobs says nothing."""
    total = sum(each.jobs for each in every if each.kind == "user")
    moved = [each for each in every if abs(each.mean_wait_change_s) >= 1 and each.jobs != total]
    gain, lose = ([each for each in moved if sign * each.mean_wait_change_s > 0] for sign in (-1, 1))
    rows = [
        (
            f"{each.kind.replace('qos', 'QOS')} {each.name}",
            words.number(each.jobs),
            words.share(each.on_time_share),
            words.points(each.on_time_change),
            words.duration(each.mean_wait_s),
            f"{'+' if each.mean_wait_change_s > 0 else '-'}{words.duration(abs(each.mean_wait_change_s))}",
        )
        for each in gain[:_MOST_EFFECTS] + lose[:_MOST_EFFECTS]
    ]
    rest = f" ({len(moved) - len(rows):,} others move less; plan.effects has all)" * (len(moved) > len(rows))
    lost = sum(each.lost_gpu_hours_change for each in every if each.kind == "user")
    if lost >= 1:
        yield Item(f"Without checkpoints, preemption would undo {words.count(round(lost), 'GPU-hour')} more.")
    if rows:
        head = "", "Jobs", "On time", "Change", "Mean wait", "Change"
        yield Item(f"Who gains and who loses in the replay{rest}:", table=(head, *rows))


def _evidence(verdict: "Verdict") -> Iterator[str]:
    yield from verdict.evidence
    if verdict.waiting_shares and verdict.target_met is False:
        parts = sorted(verdict.waiting_shares.items(), key=lambda part: -part[1])
        shares = (f"{words.lower(obstacle(cause))} {words.share(share)}" for cause, share in parts)
        yield f"The waiting, by what stood in the way: {', '.join(shares)}."
    if len(verdict.pools) > 1 and verdict.allocated_share is not None:
        total = verdict.gpus_needed
        yield (
            f"All the pools together have {words.count(verdict.gpus, 'GPU')}, "
            f"{words.share(verdict.allocated_share, 1)} allocated"
            + (f", and need {words.span(total.low, total.high)}." if total else ".")
        )


def _about(pool: str, text: str, name_pool: bool) -> Item:
    return Item(f"In {pool}: {words.lower(text)}" if name_pool else words.capital(text))


def _pool_line(pool: "Verdict") -> str:
    facts = (
        pool.gpus and words.count(pool.gpus, "GPU"),
        pool.allocated_share is not None and f"{words.share(pool.allocated_share)} allocated",
        pool.on_time_share is not None and f"{words.share(pool.on_time_share)} on time",
    )
    known = ", ".join(fact for fact in facts if fact)
    cause = "" if pool.cause in ("none", "unknown") else f" {cause_named(pool.cause).title}."
    answer = _ANSWERS[pool.enough]
    if pool.enough == "yes" and cause and (pool.target_met is False or pool.cause == "pool_walls"):
        answer, cause = f"{answer} once this is fixed: {words.lower(cause_named(pool.cause).title)}", ""
    return f"{pool.pool}{f' ({known})' if known else ''}: {answer}.{cause}"


def _concerned(finding: Finding) -> str:
    groups = {kind: getattr(finding, kind) for kind in ("users", "jobs", "hosts", "devices")}
    return "; ".join(f"{kind.title()}: {words.listing(names, 3)}" for kind, names in groups.items() if names)


def _findings(verdict: "Verdict") -> Iterator[Item]:
    """Each cause where it costs most, with a word on the other pools that have it."""
    for cause in dict.fromkeys(finding.cause for finding in verdict.findings):
        first, *others = (finding for finding in verdict.findings if finding.cause == cause)
        where = f" in {first.pool}" if len(verdict.pools) > 1 else ""
        hours = first.gpu_hours
        stake = "" if hours is None else f", {words.count(round(hours), 'GPU-hour')} at stake"
        elsewhere = f"Also in {words.listing((other.pool for other in others), 8)}." if others else ""
        details = (" ".join(first.evidence), _concerned(first), first.advice, elsewhere)
        yield Item(f"{cause_named(cause).title}{where}{stake}. {first.summary}", tuple(filter(None, details)))


def _not_checked(verdict: "Verdict") -> Iterator[Item]:
    for command in dict.fromkeys(check.needs for check in verdict.not_checked):
        checks = [check for check in verdict.not_checked if check.needs == command]
        pools = dict.fromkeys(check.pool for check in checks if check.pool)
        where = f" (in {words.listing(pools, 3)})" if 0 < len(pools) < len(verdict.pools) else ""
        titles = ", ".join(dict.fromkeys(words.lower(cause_named(check.cause).title) for check in checks))
        yield Item(f"{words.capital(titles)}{where}. {checks[0].why}".strip(), commands=(command,))


def as_text(verdict: "Verdict") -> str:
    lines = list(verdict.headline)
    for title, items in sections(verdict).items():
        lines += ["", title]
        for item in items:
            lines += _wrapped(item.text, "  - ")
            lines += [line for detail in item.details for line in _wrapped(detail, "    ")]
            lines += [f"      {command}" for command in (*item.commands, *_aligned(item.table))]
    # Names come from logs, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() or c == "\u3000" else " " for c in line) for line in lines)


def _aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *figures in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])


def _wrapped(text: str, lead: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=lead, subsequent_indent="    ", break_on_hyphens=False)


def as_html(verdict: "Verdict", *, headline: bool = True, detail: bool = True, for_table: str = "") -> str:
    """`for_table` takes the place of the item that has a table."""
    from jinja2 import Template  # which the terminal can do without

    template: Template = Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    shown = sections(verdict) if detail else {}
    return template.render(verdict=verdict, headline=headline, sections=shown, for_table=for_table)
