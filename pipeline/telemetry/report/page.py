"""The pages of the telemetry endpoint. Everything from a profile or a source is escaped, and no script runs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple, TypeVar

from pipeline.telemetry.holds import Held, Pause
from pipeline.telemetry.report.executable import ExecutableReport, State, time_text
from pipeline.telemetry.report.paging import Listing
from pipeline.telemetry.report.recent import RECENT_MINUTES
from pipeline.telemetry.report.services import Gap, ServiceReport
from pipeline.terminal import count_of, printable

T = TypeVar("T")
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
ROUTES = {
    "executables": "Which executables lack symbols or hold records, why, and what to do.",
    "services": "Which team must supply what, and how much CPU time that would name.",
    "tenants": "Which tenants the backend has throttled or refused.",
    "metrics": "Metrics for Prometheus.",
    "readyz": "Whether the stage is waiting for Kafka or the backend.",
    "healthz": "Whether work is stuck, so that a restart would help.",
}
_STATES = {
    State.UNNAMED: "Unnamed",
    State.PARTLY_NAMED: "Partly named",
    State.PENDING: "Fetching symbols",
    State.KEPT: "Named by the profiler",
    State.NAMED: "Named",
}
_WIDTHS = {
    **dict.fromkeys(("Executable", "Service"), "first"),
    **dict.fromkeys(("Route", "State", "Frames", "Share of samples"), "narrow"),
}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z")


class Finding(NamedTuple):
    route: str  # which tells more
    text: str


def index_page(findings: Sequence[Finding]) -> str:
    items = "".join(f'<li><a class="trouble" href="{route}">{_text(text)}</a></li>' for route, text in findings)
    verdict = f"<ul>{items}</ul>" if items else '<p class="fine">The stage is ready, and nothing needs attention.</p>'
    rows = ([f'<a href="{route}">/{route}</a>', meaning] for route, meaning in ROUTES.items())
    return _page("Status", verdict + _table(("Route", "What it tells"), rows))


def executables_page(listing: Listing[ExecutableReport]) -> str:
    about = f"""Executables that hold deferred records come first, then those that need something.
Frames are counted once in each batch, over the last {RECENT_MINUTES} minutes or since the symbols came.
<em>Kept</em> frames keep the profiler's name. A few addresses outside any function are normal."""
    chosen = listing.query.get("state")
    options = "".join(
        f'<option value="{one}"{" selected" * (one == chosen)}>{text}</option>' for one, text in _STATES.items()
    )
    states = f'<select name="state" aria-label="State"><option value="">Any state</option>{options}</select>'
    form = _form(listing, "Name, id, reason, service or image", states)
    headings = "Executable", "State", "Frames", "Symbols", "What to do"
    table = _paged(listing, headings, _executable_row, "No native or Go frames have arrived yet.")
    return _page("Executables", f"<p>{about}</p>{form}{table}")


def services_page(listing: Listing[ServiceReport]) -> str:
    about = f"""A share is of all the CPU samples that this replica took in the last {RECENT_MINUTES} minutes or still
holds. It counts those with an unnamed frame that symbols could name. The figures are estimated from some of the
batches, so a small service may be missing."""
    form = _form(listing, "Tenant, namespace, service or executable")
    empty = f"No batch with native or Go frames was sampled in the last {RECENT_MINUTES} minutes."
    table = _paged(listing, ("Service", "Share of samples", "What to supply"), _service_row, empty)
    return _page("Services", f"<p>{about}</p>{form}{table}")


def tenants_page(listing: Listing[tuple[str, Pause]]) -> str:
    about = """A tenant is paused when the backend throttles it or refuses its credentials. Its records wait, and the
stage tries again by itself. Raise the tenant's limit at the backend, or fix its credentials."""
    table = _paged(listing, ("Tenant", "Why", "Paused since", "Next try"), _tenant_row, "No tenant is paused.")
    return _page("Paused tenants", f"<p>{about}</p>{table}")


def _executable_row(report: ExecutableReport) -> list[str]:
    counts = (
        f"{lately:,} {what} ({total:,} in all)"
        for what, lately, total in zip(report.recent._fields, report.recent, report.totals, strict=True)
        if total
    )
    state = _title(_STATES[report.state], "trouble" if report.needs_attention else "" if report.reason else "fine")
    return [
        _title(report.name or "(unknown)") + _notes(*_labelled({**report.ids._asdict(), **report.seen_in})),
        state + _notes(_held_text(report.held), *_labelled({"last seen": time_text(report.last_seen)})),
        _notes(*counts),
        _symbols_cell(report),
        _advice_cell(report),
    ]


def _symbols_cell(report: ExecutableReport) -> str:
    answers = _labelled(report.answers) if report.reason else []
    if report.quality is None:
        return _notes(*answers)
    share = f"lines for {report.line_share:.0%} of its code" if report.line_share else ""
    needed = report.memory_for_lines
    memory = f"lines would need {needed / 2**20:,.0f} MiB of memory" if needed else ""
    rivals = (f"rival: {rival}" for rival in report.rivals)
    return report.quality.label + _notes(
        f"from {report.source}" * bool(report.source), share, memory, *rivals, *answers
    )


def _advice_cell(report: ExecutableReport) -> str:
    if not report.reason:
        return _notes(report.detail)
    next_try = _labelled({"next try": time_text(report.next_try)})
    gain = "Symbols would add inlined calls to the profiler's names." * (report.state is State.KEPT)
    return _title(report.reason) + _notes(gain, report.detail, report.advice, *next_try)


def _service_row(report: ServiceReport) -> list[str]:
    tenant, namespace, service = report.owner
    name = _title(service) + _notes(*_labelled({"tenant": tenant, "namespace": namespace}))
    if not report.gaps:
        return [name, "", '<span class="fine">Nothing.</span>']
    seconds = f"{report.unnamed_seconds:,.1f} s of its {report.seconds:,.1f} s of CPU time"
    advised = set[str]()
    return [name, _title(_percent(report.share)) + _notes(seconds), "".join(_gap(gap, advised) for gap in report.gaps)]


def _gap(gap: Gap, advised: set[str]) -> str:
    """Adds to `advised`, so that a service has each piece of advice once."""
    one = gap.executable
    advice = "" if one.advice in advised else one.advice
    advised.add(advice)
    summary = ", ".join(filter(None, (_percent(gap.share), one.reason, _held_text(one.held))))
    notes = _notes(*_labelled({**one.ids._asdict(), "image": one.image}), one.detail, advice)
    return f'<div class="gap">{_title(one.name or "(unknown)")}: {summary}{notes}</div>'


def _tenant_row(entry: tuple[str, Pause]) -> list[str]:
    tenant, pause = entry
    return [_title(tenant), _text(pause.why), time_text(pause.since), time_text(pause.until)]


def _held_text(held: Held | None) -> str:
    return f"holds {count_of(held.records, 'record')} until {time_text(held.until)} at the latest" if held else ""


def _percent(share: float) -> str:
    return "&lt;0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _form(listing: Listing[T], searched: str, more: str = "") -> str:
    value = _text(listing.query.get("q", ""))
    box = f'<input type="search" name="q" value="{value}" placeholder="{searched}" aria-label="{searched}">'
    return f"<form>{box}{more}<button>Filter</button></form>"


def _paged(listing: Listing[T], headings: Sequence[str], row: Callable[[T], list[str]], empty: str) -> str:
    is_filtered = listing.query.keys() - {"format", "limit"}
    links = {"Previous": listing.previous, "Next": listing.next, "JSON": listing.link(format="json")}
    anchors = "".join(f'<a href="{escape(link)}">{text}</a>' for text, link in links.items() if link)
    if not listing.entries:
        return f"<p><b>{'Nothing matches.' if is_filtered else empty}</b></p><nav>{anchors}</nav>"
    extent = f"{listing.offset + 1:,} to {listing.offset + len(listing.entries):,} of {listing.total:,}"
    pager = f"<nav><span>{extent}</span>{anchors}</nav>"
    return pager + _table(headings, map(row, listing.entries)) + pager * bool(listing.next or listing.previous)


def _page(title: str, body: str) -> str:
    """Links are relative, so that they work behind a proxy's prefix."""
    links = "".join(f'<a href="{route}">{route.title()}</a>' for route in ("executables", "services", "tenants"))
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title} · otlp-symbolizer</title>
<style>{files(__package__).joinpath("page.css").read_text("utf-8")}</style>
<nav><a href=".">otlp-symbolizer</a>{links}</nav>
<h1>{title}</h1>
{body}"""


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "".join(f'<td data-heading="{name}">{cell}</td>' for name, cell in zip(headings, cells, strict=True))

    head = "".join(f'<th class="{_WIDTHS.get(name, "")}">{name}</th>' for name in headings)
    return "\n".join([f"<table><thead><tr>{head}</tr></thead>", *(f"<tr>{line(row)}</tr>" for row in rows), "</table>"])


def _labelled(values: Mapping[str, str]) -> list[str]:
    return [f"{label}: {value}" for label, value in values.items() if value]


def _title(text: str, style: str = "") -> str:
    return f'<b class="{style}">{_text(text)}</b>'


def _notes(*notes: str) -> str:
    small = "".join(f"<small>{_text(note)}</small>" for note in notes if note)
    return _TIME.sub(r"<time>\g<0></time>", small)


def _text(text: str) -> str:
    return escape(printable(text))
