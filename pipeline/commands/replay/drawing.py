"""The formats that are written once all batches have been merged: pprof, folded stacks and the flame graph."""

from collections.abc import Iterable, Mapping

from pipeline.commands.replay.options import Format
from pipeline.commands.replay.report import advice_for, reason_of
from pipeline.telemetry.report.executable import ExecutableReport
from pipeline.terminal import Failure, say
from stages.formats.comparison import Comparison
from stages.formats.flamegraph import to_html
from stages.formats.flamegraph.boxes import Explain, Explanation
from stages.formats.folded import to_folded, to_two_columns
from stages.formats.merged import Location, Merged, SampleType
from stages.formats.perf.names import JIT_MAP, is_kernel_path
from stages.formats.pprof_writer import to_pprof


def draw(profile: Merged | Comparison, output_format: Format, reports: list[ExecutableReport]) -> Iterable[bytes]:
    if output_format is Format.HTML:
        return to_html(profile, _explainer(reports))
    if isinstance(profile, Merged):
        _say_mixed_rates(profile, profile.sample_types())
    if output_format is Format.PPROF:
        return [to_pprof(profile.difference() if isinstance(profile, Comparison) else profile)]
    if isinstance(profile, Comparison):
        return to_two_columns(profile, _only_type(profile.sample_types))
    return to_folded(profile, _only_type(kinds)) if (kinds := profile.sample_types()) else []


def compare(new: Merged, old: Merged, *, normalize: bool) -> Comparison:
    """Raises `Failure` when there is nothing to compare."""
    comparison = Comparison(new, old, normalize=normalize)
    ours, theirs = ([kind for kind in side.sample_types() if side.total(kind)] for side in (new, old))
    if not (ours and theirs):
        raise Failure(f"there is nothing to compare: no samples were read from {'--base' if ours else 'the input'}")
    if not comparison.sample_types:
        raise Failure(f"there is nothing to compare: the input has {_listed(ours)}, and --base has {_listed(theirs)}")
    if left_out := [kind for kind in (*ours, *theirs) if kind not in comparison.sample_types]:
        say(f"Only one side has {_listed(left_out)}, so that is left out.")
    _say_mixed_rates(new, comparison.sample_types)
    if files := ", ".join(name or "(unknown)" for name in comparison.alignment.flattened):
        say(f"Only one side has the inlined calls of {files}, so they count for their callers.")
    for kind, name in comparison.sample_types.items():
        scaled = f" The base is multiplied by {float(comparison.scale(kind)):.3g} to match." if normalize else ""
        say(f"Compared {name}: {new.total(kind):,} with {old.total(kind):,} in the base.{scaled}")
    return comparison


def _explainer(reports: list[ExecutableReport]) -> Explain:
    reasons = {report.ids: report.reason for report in reports}

    def explain(location: Location) -> Explanation:
        file = location.file
        if not (location.is_compiled or is_kernel_path(file.path) or JIT_MAP.fullmatch(file.path)):
            return "not a native frame", "Only the profiler can name it."
        reason = reason_of(file.path, file.ids, reasons.get(file.ids))
        return reason, advice_for(reason)

    return explain


def _say_mixed_rates(merged: Merged, kinds: Mapping[SampleType, str]) -> None:
    for kind in filter(merged.has_mixed_rates, kinds):
        unit = f"{merged.period(kind):,} {kind.period_unit}".strip()
        say(f"The inputs were sampled at different rates, so {kinds[kind]} are counted in periods of {unit}.")


def _listed(kinds: Iterable[SampleType]) -> str:
    return ", ".join(f"{kind.name}/{kind.unit}{f' of {kind.period_type}' * bool(kind.period_type)}" for kind in kinds)


def _only_type(kinds: Mapping[SampleType, str]) -> SampleType:
    first, *others = kinds
    if others:
        left_out = ", ".join(kinds[kind] for kind in others)
        say(f"Folded stacks hold one sample type: {kinds[first]}. Choose another with --sample-type: {left_out}.")
    return first
