"""Short names: no parameters, type arguments, constraints or return type.

They are cut from the full names. No demangler's own option drops template arguments, or is fit for the serving process.
"""

import re
from functools import lru_cache

RUST_LEGACY = re.compile(rb"_ZN.*17h[0-9a-f]{16}E")
D_MANGLED = re.compile(rb"_D(?:\d|main$|Thn\d)")
SWIFT_MANGLED = re.compile(rb"_?\$[sSe]|_T0")

# GCC gives local templates no linkage name, only `name<arguments>`. No Go or C name has that shape.
_BARE_TEMPLATE = re.compile(rb"(\w+)<.*>")
_THUNK = re.compile(rb"(?:[a-z -]+ (?:to|for) )?")
_CPP_TOKEN = re.compile(
    rb"\(anonymous namespace\)|\[abi:\w+\]| requires | \[enable_if:"
    rb"|\boperator(?:\(\)|\[\]|<=>|<<=|<<(?!\w|\(anonymous namespace\)::\w+>)|>>=?|->\*?|[<>]=?)"
    rb"| (?:<<?|>>?)=? |->|\w+|.",
    re.DOTALL,
)
_QUALIFIERS = re.compile(rb"(?: (?:const|volatile|restrict|&&?))+(?=::|$)")
_CPP_NAME = re.compile(rb"(?:\(anonymous namespace\)|\boperator .*|[^ ])+$")
_LOCAL_CLOSURE = re.compile(rb"::(?:'lambda|'unnamed|\$_\d)")
_MEMBER_OF_A_LOCAL_CLASS = re.compile(rb"::(?:~?\w+|operator\W+)(?:<.*>)?\(.*\)")
_GO_GENERIC = re.compile(rb"[^\s()\[:]+\.(?:\(\*\w+\)\.[\w.]*)?(?:\(\*)?[\w\x80-\xff]+\[")
_SWIFT_PRIVATE = re.compile(rb"\((\w+) in _[0-9A-F]+\)")
_SWIFT_TOKEN = re.compile(rb"->|.", re.DOTALL)
_SWIFT_TYPES = re.compile(rb"(?: async| throws)* (?:->|:) .*?(?= in |$)|(?<= ):|^[ :]+")
_D_TOKEN = re.compile(rb"!?\(|\w+|.", re.DOTALL)
_D_QUALIFIERS = re.compile(rb" (?:const|immutable|inout|shared)\b")
_RUST_TOKEN = re.compile(rb"->|::<(?!impl )|\w+<|.", re.DOTALL)


@lru_cache(maxsize=1 << 16)
def shorten(name: bytes, system_name: bytes) -> bytes:
    """The short form of a demangled name. A name that cannot be taken apart with certainty stays whole."""
    if name == system_name and _GO_GENERIC.match(name):
        return _outside_brackets(re.findall(rb"\w+|.", name), (b"[",), (b"]",)) or name
    if name == system_name:
        template = _BARE_TEMPLATE.fullmatch(name)
        return template[1] if template and template[1] != b"operator" else name
    if name.endswith(b"@plt"):
        return shorten(name.removesuffix(b"@plt"), system_name.removesuffix(b"@plt")) + b"@plt"
    if system_name.startswith(b"_R") or RUST_LEGACY.match(system_name):
        return _shorten_rust(name) or name
    if system_name.startswith(b"_Z"):
        return _shorten_cpp(name, is_local=system_name.startswith(b"_ZZ")) or name
    if SWIFT_MANGLED.match(system_name):
        return _shorten_swift(name) or name
    if D_MANGLED.match(system_name):
        return _shorten_d(name) or name
    return name


def _shorten_cpp(name: bytes, is_local: bool) -> bytes:
    thunk = _THUNK.match(name)
    prefix = thunk[0] if thunk else b""
    kept: list[bytes] = []
    depth, at = 0, len(prefix)
    while found := _CPP_TOKEN.match(name, at):
        token, at = found[0], found.end()
        if token in (b" requires ", b" [enable_if:") and not depth:
            # Nothing marks the end of a constraint, and the rest of a local function's name follows its parent's.
            if is_local and (closure := _LOCAL_CLOSURE.search(name, at)):
                if _MEMBER_OF_A_LOCAL_CLASS.search(name, at, closure.start()):
                    return b""
                at = closure.start()
            elif is_local and not _LOCAL_CLOSURE.search(name):
                return b""
            else:
                break
        elif token in (b"<", b"("):
            if token == b"(" and not depth and kept[-1:] == [b" "]:
                return b""  # it returns a function pointer, so its name lies inside these parentheses
            depth += 1
        elif token in (b">", b")"):
            depth -= 1
        elif not depth and not token.startswith(b"[abi:"):
            kept.append(token)
    found = _CPP_NAME.search(_QUALIFIERS.sub(b"", b"".join(kept).rstrip()))
    return prefix + found[0] if found and not depth else b""


def _outside_brackets(tokens: list[bytes], opening: tuple[bytes, ...], closing: tuple[bytes, ...]) -> bytes:
    """Empty unless the brackets pair up."""
    kept: list[bytes] = []
    depth = 0
    for token in tokens:
        depth += token in opening
        if not depth:
            kept.append(token)
        if (depth := depth - (token in closing)) < 0:
            return b""
    return b"" if depth else b"".join(kept)


def _shorten_d(name: bytes) -> bytes:
    """Parameters and template arguments both lie in parentheses. A string among the latter may hold anything."""
    return (
        b""
        if b'"' in name
        else _D_QUALIFIERS.sub(b"", _outside_brackets(_D_TOKEN.findall(name), (b"(", b"!("), (b")",)))
    )


def _shorten_swift(name: bytes) -> bytes:
    tokens = _SWIFT_TOKEN.findall(_SWIFT_PRIVATE.sub(rb"\1", name))
    return b" ".join(_SWIFT_TYPES.sub(b"", _outside_brackets(tokens, (b"(", b"<"), (b")", b">"))).split())


def _shorten_rust(name: bytes) -> bytes:
    """Drops `Vec<T>`'s and `f::<T>`'s arguments, and keeps the brackets of `<Type as Trait>`."""
    kept: list[bytes] = []
    depth = 0
    for token in _RUST_TOKEN.findall(name):
        if depth:
            depth += token.endswith(b"<") - (token == b">")
        elif len(token) > 1 and token.endswith(b"<"):
            kept.append(token.rstrip(b":<"))
            depth = 1
        else:
            kept.append(token)
    return b"" if depth else b"".join(kept)
