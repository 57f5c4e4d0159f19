"""Demangled, short, repaired and capped names."""

import pytest

from symbolizer.index.layout import LONGEST_STRING
from symbolizer.index.resolve import resolve
from symbolizer.index.short_names import shorten
from symbolizer.indexer.demangling import readable_name
from symbolizer.indexer.layers import fit
from symbolizer.reasons import NameStyle
from tests.conformance.oracles import functions_of
from tests.support import binaries
from tests.support.binaries import address_of, link, run
from tests.support.indexes import frames_at, index_of

GCC_12_SWAP = (
    "_ZSt4swapIlENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EESt21is_move_constructibleIS4_E"
    "St18is_move_assignableIS4_EEE5valueEvE4typeERS4_SE_"
)
GCC_12_FILL = "_ZSt9__fill_a1IPllEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_"


@pytest.mark.parametrize(
    ("linkage", "full", "short"),
    [
        ("main", "main", "main"),
        ("parse.isra.0.cold", "parse", "parse"),
        ("eval.lto_priv.0", "eval", "eval"),
        ("work._omp_fn.0", "work._omp_fn.0", "work._omp_fn.0"),
        ("_Zebra", "_Zebra", "_Zebra"),
        ("_Run", "_Run", "_Run"),
        ("_Dispatch", "_Dispatch", "_Dispatch"),
        ("_D3_table", "_D3_table", "_D3_table"),
        ("_Dmain", "D main", "D main"),
        ("_D4shop4cart4Cart5totalMFiZi.part.0", "shop.cart.Cart.total(int)", "shop.cart.Cart.total"),
        ("_D4shop4Cart4sizeMxFZm", "shop.Cart.size() const", "shop.Cart.size"),
        ("_D4shop__T3sumTiZQhFiZi", "shop.sum!(int).sum(int)", "shop.sum.sum"),
        ("memcpy@plt", "memcpy@plt", "memcpy@plt"),
        ("_Znwm@plt", "operator new(unsigned long)@plt", "operator new@plt"),
        ("_ZN4shop3addEPKcl.part.0.cold", "shop::add(char const*, long)", "shop::add"),
        ("_ZL4tidyv.__uniq.1234.llvm.56", "tidy()", "tidy"),
        ("_ZNK1AclEi", "A::operator()(int) const", "A::operator()"),
        ("_ZlsR1Ai", "operator<<(A&, int)", "operator<<"),
        ("_ZlsN12_GLOBAL__N_11AEi", "operator<<((anonymous namespace)::A, int)", "operator<<"),
        ("_ZltIiEbR1AT_", "bool operator<<int>(A&, int)", "operator<"),
        ("_ZlsIiEbR1AT_", "bool operator<<<int>(A&, int)", "operator<<"),
        ("_ZN1AcvbEv", "A::operator bool()", "A::operator bool"),
        ("_ZThn8_N1A1fEv", "non-virtual thunk to A::f()", "non-virtual thunk to A::f"),
        ("_ZN12_GLOBAL__N_11fIlEET_S1_", "long (anonymous namespace)::f<long>(long)", "(anonymous namespace)::f"),
        ("_ZNSt6vectorIiSaIiEED2Ev", "std::vector<int, std::allocator<int>>::~vector()", "std::vector::~vector"),
        ("_Z4nameB5cxx11v", "name[abi:cxx11]()", "name"),
        ("_ZZ4mainENKUliE_clEi", "main::'lambda'(int)::operator()(int) const", "main::'lambda'::operator()"),
        (
            "_ZN5alloc7raw_vec19RawVec$LT$T$C$A$GT$8grow_one17h6d80ee1f5c11ab43E.llvm.1234",
            "alloc::raw_vec::RawVec<T,A>::grow_one",
            "alloc::raw_vec::RawVec::grow_one",
        ),
        ("add_tax.cfi", "add_tax", "add_tax"),
        ("_ZNK1SIiE1mEvQ1AIT_E", "S<int>::m() const requires A<T>", "S::m"),
        ("_ZN1SIiEcviEvQ1AIT_E", "S<int>::operator int() requires A<T>", "S::operator int"),
        ("_Z1fIiET_S0_Qaa1AIS0_EltstS0_Li9E", "int f<int>(int) requires A<int> && sizeof (int) < 9", "f"),
        (
            "_ZZNK1SIiE1mEvQ1AIT_EENKUlS1_E_clIiEEDaS1_Q1AIDtfp_EE",
            "auto S<int>::m() const requires A<T>::'lambda'(T)::operator()<int>(T) const requires A<decltype(fp)>",
            "S::m::'lambda'::operator()",
        ),
        ("_Z2eiUa9enable_ifILb1EEi", "ei(int) [enable_if:true]", "ei"),
        ("$s4shop5totalyS2iF.cold.1", "shop.total(Swift.Int) -> Swift.Int", "shop.total"),
        ("$s4shop4CartV5countSivg", "shop.Cart.count.getter : Swift.Int", "shop.Cart.count.getter"),
        (
            "$s4shop5totalyS2iFyycfU_",
            "closure #1 () -> () in shop.total(Swift.Int) -> Swift.Int",
            "closure #1 in shop.total",
        ),
        (
            "$sSa6appendyyxnFSi_Tg5",
            "generic specialization <Swift.Int> of Swift.Array.append(__owned A) -> ()",
            "generic specialization of Swift.Array.append",
        ),
        ("$start", "$start", "$start"),
        ("_RINvCs1234_5words4rankcEB2_", "words::rank::<char>", "words::rank"),
    ],
)
def test_full_and_short_names(linkage, full, short):
    assert readable_name(linkage.encode()).decode() == full
    assert shorten(full.encode(), linkage.encode()).decode() == short


@pytest.mark.parametrize(("linkage", "short"), [(GCC_12_SWAP, b"std::swap"), (GCC_12_FILL, b"std::__fill_a1")])
def test_names_that_defeat_llvm_are_read_by_the_fallback(linkage, short):
    assert shorten(readable_name(linkage.encode()), linkage.encode()) == short


def test_a_constraint_whose_end_is_uncertain_leaves_the_name_whole():
    name = b"void f<int>(int) requires A<int>::L::g()::'lambda'()::operator()() const"
    assert shorten(name, b"_ZZZ1fIiEvT_Q1AIS0_EEN1L1gEvENKUlvE_clEv") == name


def test_go_names_are_not_taken_for_clones():
    assert readable_name(b"main.cold", may_be_go=True) == b"main.cold"
    assert readable_name(b"main.init.0") == b"main.init.0"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("main.(*Queue[go.shape.chan<- int]).Push", "main.(*Queue).Push"),
        ("slices.SortFunc[go.shape.[]string,go.shape.string].func1", "slices.SortFunc.func1"),
        ("example.com/shop.Größe[go.shape.map[string]int].Add-fm", "example.com/shop.Größe.Add-fm"),
        ("main.(*T).M.Sum[go.shape.int].func2", "main.(*T).M.Sum.func2"),
        ("main.Sum[...]", "main.Sum"),
        ("type:.eq.[2]interface {}", None),
        ('main.F[go.shape.struct { A int "]" }]', None),
        ("mem.Split([]u8).next", None),
    ],
)
def test_go_generics_lose_their_type_arguments(name, short):
    assert shorten(name.encode(), name.encode()).decode() == (short or name)


def test_a_program_is_named_as_llvm_cxxfilt_names_it(tmp_path):
    program = link(tmp_path / "program")
    with index_of(program) as index:
        outermost = [frames_at(index, start)[-1] for start, _ in functions_of(program)]
    linkage = "\n".join(frame.system_name.partition(".")[0] for frame in outermost)
    assert [frame.name for frame in outermost] == run(binaries.llvm("cxxfilt"), input=linkage).splitlines()
    assert any(frame.system_name.endswith(".cold") for frame in outermost)


def test_one_index_serves_every_style(tmp_path):
    program, linkage = link(tmp_path / "program"), "_ZN4shop6Basket3addEPKcl"
    with index_of(program) as index:
        address = address_of(program, linkage)
        frames = [resolve([index], [address], names=style).frames()[0][-1] for style in NameStyle]
    assert [frame.name for frame in frames] == ["shop::Basket::add(char const*, long)", "shop::Basket::add", linkage]
    assert {frame.system_name for frame in frames} == {linkage}


@pytest.mark.parametrize("flag", ["-g", "-g0"])
def test_odd_names_are_repaired_and_capped(tmp_path, flag):
    long = "n" * 100_000
    source = f"void cafX(void) {{}} void {long}1(void) {{}} void {long}2(void) {{}} int main(void) {{}}"
    program = binaries.compile_source(tmp_path / "program", source, flag)
    addresses = [address_of(program, name) for name in ("cafX", f"{long}1", f"{long}2")]
    program.write_bytes(program.read_bytes().replace(b"cafX", b"caf\xe9"))
    with index_of(program) as index:
        resolved = resolve([index], addresses)
    assert all(len(text.decode().encode()) <= LONGEST_STRING for one in resolved.functions for text in one[:3])
    repaired, first, second = (frames[0].name for frames in resolved.frames())
    assert repaired == "caf\N{REPLACEMENT CHARACTER}"
    assert first[:4000] == second[:4000] == long[:4000]
    assert first != second


def test_a_cut_never_splits_a_character():
    assert all(fit(b"x" * lead + "語".encode() * 2000).decode() for lead in range(3))
