"""Linkage names to the names that people read."""

import re
from dataclasses import replace

import numpy as np
import pycxxfilt

from symbolizer.index.layout import LONGEST_STRING
from symbolizer.index.short_names import D_MANGLED, RUST_LEGACY, SWIFT_MANGLED
from symbolizer.indexer.layers import Layer, fit

_MANGLED = (b"_Z", b"_R")
_PLT = b"@plt"
# Compilers add these to the copies and parts of one function.
_CLONE = rb"(?:cold|isra|part|__part|constprop|lto_priv|llvm|__uniq|specialized|clone)\.\d+|localalias|abi0"
_GO_OR_C_CLONES = re.compile(rb"(?:\.(?:%s))+$" % _CLONE)
_C_CLONES = re.compile(rb"(?:\.(?:%s|cold|cfi))+$" % _CLONE)
_MANGLED_CLONES = re.compile(rb"(?:\.(?:%s|cold|cfi|\d+))+$" % _CLONE)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
# The demanglers recurse, and what they would make of a longer name would be cut off anyway.
_LONGEST_MANGLED = 1 << 15


def demangled(layer: Layer, may_be_go: bool) -> Layer:
    """The layer with a readable name for each function. Reuses its tables."""
    linkage_names, position = np.unique(layer.functions[:, 1], return_inverse=True)
    strings, names = list(layer.strings), linkage_names.tolist()
    for at, number in enumerate(names):
        if (name := readable_name(strings[number], may_be_go)) != strings[number]:
            names[at] = len(strings)
            strings.append(name if len(name) <= LONGEST_STRING else fit(name))
    layer.functions[:, 0] = np.array(names, np.uint32)[position]
    return replace(layer, strings=strings)


def readable_name(linkage_name: bytes, may_be_go: bool = False) -> bytes:
    """Demangled, without a Rust hash or a clone suffix. A name that no library can read stays as it is."""
    if linkage_name.endswith(_PLT):
        return readable_name(linkage_name.removesuffix(_PLT)) + _PLT
    if len(linkage_name) > _LONGEST_MANGLED:
        return linkage_name
    is_mangled = linkage_name.startswith(_MANGLED)
    is_swift = not is_mangled and SWIFT_MANGLED.match(linkage_name)
    name = linkage_name
    if b"." in name:
        # `main.cold` is a fine name for a Go function.
        clones = _MANGLED_CLONES if is_mangled or is_swift else _GO_OR_C_CLONES if may_be_go else _C_CLONES
        name = clones.sub(b"", name) or name
    if is_swift:
        return _by_multi_demangle(name.decode(errors="replace")).encode(errors="replace")
    if not is_mangled and D_MANGLED.match(name):
        return _by_fallback(name.decode(errors="replace"), "d").encode(errors="replace")
    if not is_mangled:
        return name
    text, language = name.decode(errors="replace"), "rust" if name.startswith(b"_R") else "itanium"
    return (_legacy_rust(name, text) or _by_llvm(text) or _by_fallback(text, language)).encode(errors="replace")


def _legacy_rust(name: bytes, text: str) -> str | None:
    if name[-20:-17] != b"17h" or not RUST_LEGACY.fullmatch(name):
        return None
    readable = _by_multi_demangle(text)
    return None if readable == text else _RUST_HASH.sub("", readable)


def _by_multi_demangle(text: str) -> str:
    import multi_demangle

    readable: str = multi_demangle.demangle_symbol(text)
    return readable


def _by_llvm(text: str) -> str | None:
    try:
        readable: str | None = pycxxfilt.demangle(text)
    except ValueError:
        return None
    return readable


def _by_fallback(text: str, language: str) -> str:
    """Pure Python, and slow to import, but it reads D, and what GCC 12 makes of `std::swap` and `std::fill`."""
    import demangle

    readable: str = demangle.demangle(text, language=language)
    return readable
