"""A C++ program with 2 GB of DWARF, made of copies of one object file that differ in their namespace."""

from symbolizer.indexer.dwarf.sections import TABLES
from symbolizer.indexer.elf.file import ElfFile
from tests.support.binaries import compile_source, linker_flags, run
from tests.support.tools import cached

_DWARF_BYTES = 2 * 10**9
_NAMESPACE = "part%04d"
_SOURCE = f"""
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <unordered_map>
#include <vector>

namespace {_NAMESPACE % 0} {{
template <int N> struct Order {{ long id; std::string item; std::vector<int> prices; }};

template <int N> std::string report(const std::vector<long> &ids) {{
  std::map<long, Order<N>> orders;
  std::unordered_map<std::string, std::shared_ptr<Order<N>>> by_item;
  std::vector<Order<N>> sorted;
  for (long id : ids) sorted.push_back(orders[id] = {{id, std::to_string(id), {{N}}}});
  std::sort(sorted.begin(), sorted.end(), [](auto &a, auto &b) {{ return a.item < b.item; }});
  std::ostringstream out;
  std::function<void(Order<N> &)> add = [&](auto &order) {{ by_item[order.item] = std::make_shared<Order<N>>(order); }};
  for (auto &order : sorted) add(order), out << order.item << by_item.size();
  return out.str() + report<N - 1>(ids);
}}

template <> std::string report<0>(const std::vector<long> &) {{ return ""; }}
template std::string report<16>(const std::vector<long> &);
}}
"""


def dwarf_bytes(file):
    """Of the sections that indexing reads, inflated."""
    elf = ElfFile.open(file)
    sections = (elf.debug_section(name) for name in ("info", "str", "line", *TABLES))
    return sum(elf.inflated_size(section) for section in sections if section)


def huge_program():
    """Making it takes a minute and 6 GB of disk, of which the program keeps 2.3."""

    def make(directory):
        flags = "-O2", "-g", "-fno-var-tracking", "-fPIC", "-c"
        first = compile_source(directory / "first", _SOURCE, *flags, language="c++")
        contents, copies = first.read_bytes(), []
        for number in range(int(1.05 * _DWARF_BYTES / dwarf_bytes(first))):  # the linker merges a few strings
            copies.append(directory / f"{number}.o")
            copies[-1].write_bytes(contents.replace((_NAMESPACE % 0).encode(), (_NAMESPACE % number).encode()))
        run("g++", *linker_flags("lld"), "-shared", "-Wl,--build-id", *copies, "-o", directory / "program")
        for copy in copies:
            copy.unlink()

    return cached("huge-program", make) / "program"
