"""Checks a configuration, and the files of this machine that it names."""

import os
from pathlib import Path

from pipeline.config.base import revealed
from pipeline.config.load import dotted, load_config, sections_in
from pipeline.config.symbolizer import StoreConfig
from pipeline.config.tls import TlsConfig
from pipeline.terminal import UsageError, count_of, printable, say


def validate_file(path: Path) -> None:
    config, file = load_config(path), printable(str(path))
    for key, section in sections_in(config):
        # A cache is made when it is needed.
        paths = {name: value for name, value in section if isinstance(value, Path) and key[-1] != "cache"}
        absent = [name for name, path in paths.items() if not os.path.exists(path)]
        for name in absent:
            say(f"warning: {file}: {dotted((*key, name))}: no such file or directory here")
        if isinstance(section, StoreConfig):
            _check_store(section, f"{file}: {dotted(key)}")
        if isinstance(section, TlsConfig) and not absent and (paths or section.ca_pem or section.cert_pem):
            from pipeline.net.tls import Credentials

            try:
                Credentials(section)
            except UsageError as error:
                raise UsageError(f"{file}: {dotted(key[:-1])}: {error}") from None
    (receiver,), (exporter,), sources = config.receivers.chosen, config.exporters.chosen, config.symbolizer.sources
    print(f"{file} is valid: {receiver} receiver, {count_of(len(sources), 'symbol source')}, {exporter} exporter")


def _check_store(store: StoreConfig, where: str) -> None:
    """Makes the client that `run` would, and sends nothing with it."""
    from symbolizer.store.client import Store
    from symbolizer.store.settings import MissingHere

    try:
        Store(store.url, revealed(store.options))
    except MissingHere as error:
        say(f"warning: {where}: {error}")
    except ValueError as error:
        raise UsageError(f"{where}: {printable(str(error))}") from None
