"""What perf calls the mappings that are no ordinary file. The names last through OTLP and pprof."""

import re

KERNEL = "[kernel.kallsyms]"  # followed by the symbol at which the mapping starts, such as `_text`
OTHER_KERNEL_CODE = "[kernel]"
VDSO = "[vdso]"
JIT_MAP = re.compile(r"/tmp/perf-\d+\.map")
# A mapping's attribute: its path stood for several files during the recording, so it does not tell which one ran.
HAS_REUSED_PATH = "symbolizer.mapping.has_reused_path"
# Another: the pids of the ancestors from which a process inherited this generated code, the nearest first.
INHERITED_FROM = "symbolizer.mapping.inherited_from"

_KERNEL_PATH = re.compile(r"\[kernel|(.*/)?vmlinu[xz][^/]*$|.*\.ko(\.\w+)?$")


def jit_map_path(pid: int) -> str:
    return f"/tmp/perf-{pid}.map"


def queryable(name: str) -> str:
    """An event's name in the letters, digits and `_` that Parca's queries allow."""
    name = "_".join(re.findall("[A-Za-z0-9]+", name))
    return name if name[:1].isalpha() else f"event_{name}"


def is_module_path(path: bytes) -> bool:
    """perf writes `[name]` for a module whose file it did not find."""
    return bool(re.fullmatch(rb"\[[\w-]+\]|.*\.ko(\.\w+)?", path))


def is_kernel_path(path: str) -> bool:
    """The kernel's own mapping, or a module's."""
    return bool(_KERNEL_PATH.match(path))
