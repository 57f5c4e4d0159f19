"""The `replay` command."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.flags import CacheDir, Debuginfod, Stores, Symbols, option
from pipeline.commands.replay.options import Format, Names, format_of, nanoseconds, parse_bound, parse_pairs, parse_time
from pipeline.terminal import UsageError, printable


def replay(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="A file, a directory, - for standard input, s3://, gs:// or az://BUCKET/PREFIX, or "
            "kafka://HOST:PORT/TOPIC (kafka:///TOPIC for the brokers of --config).",
        ),
    ],
    output: Annotated[str | None, option("--output -o", "FILE", "The file to write, or - for standard output.")] = None,
    publish: Annotated[
        bool,
        typer.Option(
            "--publish",
            help="Send to the exporter of --config. A backend counts again the samples that it already has. Pyroscope "
            "keeps part of a request that it answers with 400, so it may have some of a dead letter's.",
        ),
    ] = False,
    output_format: Annotated[
        Format | None,
        typer.Option(
            "--format",
            help="What --output holds. By default its suffix decides: .html, .folded, .pprof, .json, or else otlp.",
            show_default=False,
        ),
    ] = None,
    names: Annotated[
        Names | None,
        typer.Option(help="short leaves out parameters and template arguments.  [default: full]", show_default=False),
    ] = None,
    report: Annotated[
        str | None, option("--report", "FILE", "Also write the closing report, as JSON, to this file or to -.")
    ] = None,
    base: Annotated[
        list[str] | None,
        option(
            "--base", "INPUT", "Write the difference from this earlier input, as html, folded or pprof. May repeat."
        ),
    ] = None,
    no_normalize: Annotated[
        bool,
        typer.Option("--no-normalize", help="Compare weights as they are, without scaling --base to the same total."),
    ] = False,
    symbols: Symbols = None,
    root: Annotated[
        Path | None,
        option("--root", "DIR", "The recorded paths lie under this folder: / on the machine that recorded."),
    ] = None,
    binary: Annotated[
        list[Path] | None,
        option("--binary", "FILE", "The file that ran, for mappings with its base name and no build id. May repeat."),
    ] = None,
    debuginfod: Debuginfod = None,
    store: Stores = None,
    config: Annotated[Path | None, option("--config", "FILE", "Sources, brokers and the exporter.")] = None,
    cache_dir: CacheDir = None,
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Processes. Output stays in order.")] = 1,
    executable: Annotated[
        list[str] | None,
        option("--executable", "NAME", "Keep the samples of this program, or with a frame in this file. May repeat."),
    ] = None,
    service: Annotated[list[str] | None, option("--service", "NAME", "Keep this service.name. May repeat.")] = None,
    attribute: Annotated[
        list[str] | None,
        option("--attribute", "KEY=VALUE", "Keep samples with this resource attribute or label. May repeat."),
    ] = None,
    sample_type: Annotated[
        list[str] | None, option("--sample-type", "NAME", "Keep this type, such as samples or off_cpu. May repeat.")
    ] = None,
    since: Annotated[
        str | None,
        option("--since", "TIME", "Keep samples from this time: 2026-03-01T14:00:00Z, or an age such as 2h."),
    ] = None,
    until: Annotated[str | None, option("--until", "TIME", "Keep samples before this time.")] = None,
    start: Annotated[str | None, option("--from", "TIME|OFFSET", "Read a topic from this record on.")] = None,
    end: Annotated[str | None, option("--to", "TIME|OFFSET", "Read a topic up to, not including, this record.")] = None,
    partition: Annotated[list[int] | None, option("--partition", "N", "Read only this partition. May repeat.")] = None,
    header: Annotated[
        list[str] | None, option("--header", "NAME=VALUE", "Read only a topic's records with this header. May repeat.")
    ] = None,
) -> None:
    """Name the frames of stored profiles, and write them to a file or publish them.

    Inputs are known by their content: OTLP in any stored form, pprof, perf.data, or a profile of gperftools or
    jemalloc, plain or in gzip or zstd. A damaged record is reported, the rest is processed, and the exit status is 1.

    \b
    Examples:
      otlp-symbolizer replay perf.data --root / --output flame.html
      otlp-symbolizer replay profiles.otlp --symbols ./symbols --output named.otlp
      otlp-symbolizer replay ./archive --symbols ./symbols --output flame.html
      otlp-symbolizer replay ./archive --store s3://symbols --executable checkout --output default.pgo
      otlp-symbolizer replay ./today --base ./yesterday --symbols ./symbols --output slower.html
      otlp-symbolizer replay kafka:///otlp_profiles_dead_letter --from 2h --config stage.yaml --publish
    """
    output_format = output_format or format_of(output or "")
    _check_destination(output, publish, output_format, config)
    if report is not None and (not report or (output and os.path.realpath(report) == os.path.realpath(output))):
        raise UsageError("--report needs a file of its own")
    if base:
        _check_comparison(output_format, bool(binary))
    elif no_normalize:
        raise UsageError("--no-normalize is for a comparison, so it needs --base")
    if root and not os.path.isdir(root):
        raise UsageError(f"--root {printable(str(root))}: no such directory")
    from pipeline.commands.replay.binaries import check_binaries
    from pipeline.commands.replay.command import Request, run_replay
    from pipeline.commands.replay.inputs.topics import TopicRange
    from pipeline.config.load import load_config
    from pipeline.config.root import Config
    from pipeline.symbols import with_overrides
    from stages.samples.filtering import Filter
    from symbolizer.reasons import NameStyle

    loaded = load_config(config, must_run=False) if config else Config()
    if publish and not loaded.exporter:
        raise UsageError("--publish sends to the exporter of --config, and that file has no exporters section")
    binaries = tuple(binary or ())
    check_binaries(binaries)
    symbolizer = with_overrides(
        loaded.symbolizer,
        symbols=[*binaries, *(symbols or ())],
        debuginfod=debuginfod,
        stores=store,
        cache_dir=cache_dir,
    )
    if names:
        symbolizer = symbolizer.model_copy(update={"names": NameStyle(names)})
    given = {"since": since, "until": until}
    times = {name: nanoseconds(parse_time(f"--{name}", text)) for name, text in given.items() if text is not None}
    attributes = parse_pairs("--attribute", attribute)
    # perf's `page-faults` is the sample type `page_faults`.
    types = tuple(spelling for name in sample_type or () for spelling in (name, re.sub("[-:]", "_", name)))
    wanted = Filter(tuple(executable or ()), tuple(service or ()), types, attributes=attributes, **times)
    if wanted.since >= wanted.until:
        raise UsageError("--since must be earlier than --until")
    headers = parse_pairs("--header", header, fold_case=True)
    topic_range = TopicRange(parse_bound("--from", start), parse_bound("--to", end), tuple(partition or ()), headers)
    request = Request(
        inputs=inputs,
        base=base or (),
        normalize=not no_normalize,
        topic_range=topic_range,
        wanted=wanted,
        binaries=binaries,
        root=root,
        config_file=config,
        output=output,
        format=output_format,
        report=report,
        workers=workers,
    )
    run_replay(request, loaded.model_copy(update={"symbolizer": symbolizer}))


def _check_comparison(output_format: Format, has_binaries: bool) -> None:
    if not output_format.is_merged:
        raise UsageError("--base needs --output with --format html, folded or pprof: OTLP cannot hold a difference")
    if has_binaries:
        raise UsageError(
            "--binary cannot be used with --base, since one build's file would give the other wrong names. "
            "Write each side as pprof with its own --binary, then compare those"
        )


def _check_destination(output: str | None, publish: bool, output_format: Format, config: Path | None) -> None:
    if publish == (output is not None) or output == "":
        raise UsageError("give either --output FILE, or --publish to send to the exporter of --config")
    if publish and not config:
        raise UsageError("--publish needs --config, which names the exporter")
    if publish and output_format is not Format.OTLP:
        raise UsageError("--format is for --output. What --publish sends is set by the exporter's encoding")
    if output == "-" and output_format in (Format.OTLP, Format.PPROF) and os.isatty(1):
        raise UsageError("this format is binary, and standard output is a terminal. Redirect it, or name a file")
