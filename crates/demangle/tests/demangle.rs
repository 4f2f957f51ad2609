use std::path::Path;
use std::process::Command;

use fastreport_demangle::demangle;
use fastreport_testkit::find_program;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn each_language_is_demangled() {
    for (mangled, plain) in [
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
        ("_RINvCs1234_1r4spinhEB2_", "r::spin::<u8>"),
        ("_ZNK2ns1A1fEi", "ns::A::f(int) const"),
        ("_ZN2ns1tIiEET_S1_", "int ns::t<int>(int)"),
        ("_Z1fv.constprop.0.cold", "f() [clone .constprop.0] [clone .cold]"),
        ("_Znwm@plt", "operator new(unsigned long)@plt"),
        ("_ZdlPv@@GLIBCXX_3.4", "operator delete(void*)@@GLIBCXX_3.4"),
        ("camlStdlib__List__$40_123", "Stdlib.List.@_123"),
        ("Ljava/lang/String;indexOf([[CLjava/lang/Object;)I", "java.lang.String.indexOf(char[][], java.lang.Object)"),
    ] {
        assert_eq!(demangle(mangled.as_bytes()).as_deref(), Some(plain));
    }
}

#[test]
fn plain_names_are_left_alone() {
    for name in ["", "main", "i", "_start", "_Z", "_Rb_tree", "caml_alloc", "LZ4_compress", "_ZN3foo"] {
        assert_eq!(demangle(name.as_bytes()), None, "{name}");
    }
}

#[test]
fn names_that_nest_or_expand_without_end_are_left_alone() {
    assert_eq!(demangle(format!("_Z1f{}i", "P".repeat(10_000)).as_bytes()), None);
    // Each parameter is a pair of two of the one before.
    let doubling: String =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|last| format!("S_IS{last}_S{last}_E")).collect();
    assert!(demangle(format!("_Z1f4pairIiiE{}", &doubling[..30]).as_bytes()).is_some());
    assert_eq!(demangle(format!("_Z1f4pairIiiE{doubling}").as_bytes()), None);
}

#[test]
fn cpp_is_spelled_as_perf_spells_it() {
    for (mangled, plain) in [
        ("_Z1fIJRmiEEvPKcDpOT_", "void f<unsigned long&, int>(char const*, unsigned long&, int&&)"),
        ("_Z1fIJEEvPKcDpOT_", "void f<>(char const*)"),
        ("_ZN1AILm8ELb1ELin2ELc97EED2Ev", "A<8ul, true, -2, (char)97>::~A()"),
        ("_ZN1AC2IiEEPcT_", "A::A<int>(char*, int)"),
        ("_ZNSi3getEv", "std::istream::get()"),
        ("_ZNSoC1Ev", "std::basic_ostream<char, std::char_traits<char> >::basic_ostream()"),
        ("_Z1fIiEPFicET_", "int (*f<int>(int))(char)"),
        ("_Z1fRA3_A4_KiM1SKFivRE", "f(int const (&) [3][4], int (S::*)() const &)"),
        ("_ZZ4mainENKUlT_E0_clIiEEDaS_", "auto main::{lambda(auto:1)#2}::operator()<int>(int) const"),
        ("_ZZ4mainENKUlTyT_E_clIiEEDaS_", "auto main::{lambda<typename $T0>($T0)#1}::operator()<int>(int) const"),
        ("_ZNK1ScvT_IlEEv", "S::operator long<long>() const"),
        ("_ZThn16_N12_GLOBAL__N_11A1fB5cxx11Ev", "non-virtual thunk to (anonymous namespace)::A::f[abi:cxx11]()"),
        ("_Z1fIiEDTplfp_Li1EET_", "decltype ({parm#1}+(1)) f<int>(int)"),
        ("_Z1fITnDaLi1EEvv", "void f<1>()"),
    ] {
        assert_eq!(demangle(mangled.as_bytes()).as_deref(), Some(plain), "{mangled}");
    }
}

#[test]
fn cpp20_is_demangled_without_its_constraints() {
    for (mangled, plain) in [
        ("_Z7by_tailIiEvT_QgtstS0_Li2E", "void by_tail<int>(int)"),
        // The parameter's type refers back into the clause.
        ("_Z7by_headIiQaa5smallIT_Ent4sameIS0_cEEvS0_", "void by_head<int>(int)"),
        ("_ZN6HolderIiE4bothIcQ4sameIT_TL0__EEEvS2_", "void Holder<int>::both<char>(char)"),
        ("_ZN6HolderIiED2EvQ5smallIT_E", "Holder<int>::~Holder()"),
        ("_ZN6HolderIiEF6hiddenES0_Q5smallIT_E", "Holder<int>::hidden[friend](Holder<int>)"),
        ("_Z1fIiEDk5smallT_", "small auto f<int>(int)"),
        (
            "_Z1fI3BoxEDTrQT__Xcldtfp_4sizeENR4sameIiETNS1_4typeEQ5smallIS1_EEES1_",
            "decltype (requires (Box) { {({parm#1}.size)()} noexcept -> same<int>; typename Box::type; \
             requires small<Box>; }) f<Box>(Box)",
        ),
        (
            "_ZZ1fvENKUlTyQ5smallIT_ES_E_clIiEEDaS_",
            "auto f()::{lambda<typename $T0>($T0)#1}::operator()<int>(int) const",
        ),
        ("_Z1fIXtl5Pointdi1yLi2EEEEvv", "void f<Point{.y=(2)}>()"),
        ("_Z1fIXadsoKiL_Z3allE12EEEvv", "void f<&(all.<int const at offset 12>)>()"),
        ("_ZW6shapesW4core1kS0_1AS0_1B", "k@shapes.core(A@shapes.core, B@shapes.core)"),
        ("_ZN3geoW1m1fENS_S0_3BoxEPS1_", "geo::f@m(geo::Box@m, geo::Box@m*)"),
        ("_ZGIW6shapesWP4part", "initializer for module shapes:part"),
        ("_ZNH1S1fEOS_i", "S::f(this S&&, int)"),
    ] {
        assert_eq!(demangle(mangled.as_bytes()).as_deref(), Some(plain), "{mangled}");
    }
}

#[test]
fn rarer_cpp_is_demangled() {
    for (mangled, plain) in [
        ("_Z1fIRiEu7__decayIT_EOS1_", "__decay(int&) f<int&>(int&)"),
        ("_Z1fIiEvT_PDTclfL0p_EE", "void f<int>(int, decltype ({parm#1}())*)"),
        ("_Z1fI1AEDTcldtfp_dnT_EES1_", "decltype (({parm#1}.~A)()) f<A>(A)"),
        ("_Z1fI1AEvPTsNT_1BE", "void f<A>(struct A::B*)"),
        ("_Z1fIJcEEvPAsPiDpT_E_c", "void f<char>(char (*) [sizeof...(int, char)])"),
        ("_Z5isnanUa9enable_ifILb1EEd", "isnan(double)"),
        ("_Z1fDB7_PDU9_", "f(_BitInt(7), unsigned _BitInt(9)*)"),
        ("_ZGRL3all_", "reference temporary #0 for all"),
        ("_ZGR3all0_", "reference temporary #1 for all"),
        ("_Z7größev", "größe()"),
        ("_Z1fIJicEZ1gIJlEEvDpOT_E1AEvS3_", "void f<int, char, g<long>(long&&)::A>(int&&, char&&)"),
    ] {
        assert_eq!(demangle(mangled.as_bytes()).as_deref(), Some(plain), "{mangled}");
    }
}

/// Runs a shell script in `folder`, and returns what it prints. `$PROGRAMS` holds the tests' sources.
fn shell(folder: &Path, script: &str) -> String {
    let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(folder).env("PROGRAMS", programs).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The C++ library's own symbols, and those of an unoptimised program full of templates.
#[test]
fn real_cpp_names_agree_with_cxxfilt() {
    if !["g++", "nm", "c++filt"].iter().all(|program| find_program(program).is_some()) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let names = shell(
        folder.path(),
        r#"g++ -c "$PROGRAMS/templates.cpp"
           nm -j templates.o $(g++ -print-file-name=libstdc++.a) 2>/dev/null | grep ^_Z | sort -u | tee names"#,
    );
    let theirs = shell(folder.path(), "c++filt --no-verbose < names");
    let known: Vec<_> = names.lines().zip(theirs.lines()).filter(|(name, theirs)| name != theirs).collect();
    let wrong: Vec<_> =
        known.iter().filter(|(name, theirs)| demangle(name.as_bytes()).as_deref() != Some(theirs)).collect();
    // Versions of binutils differ among themselves in a few.
    assert!(
        known.len() > 1000 && wrong.len() * 1000 < known.len(),
        "{} of {}: {:?}",
        wrong.len(),
        known.len(),
        wrong.first()
    );
}

#[test]
fn what_llvm_cxxfilt_demangles_is_demangled() {
    if !["clang++-19", "llvm-cxxfilt-19", "nm"].iter().all(|program| find_program(program).is_some()) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let names = shell(
        folder.path(),
        r#"clang++-19 -std=c++20 -w -c "$PROGRAMS/concepts.cpp" "$PROGRAMS/ranges.cpp" "$PROGRAMS/shapes.cppm"
           { nm -j *.o; nm -jD "$(clang++-19 -print-resource-dir)"/../../libclang-cpp.so.19* | awk 'NR % 8 == 0'; } | grep ^_Z | sed s/@.*// | tee names"#,
    );
    let theirs = shell(folder.path(), "llvm-cxxfilt-19 < names");
    let known: Vec<&str> =
        names.lines().zip(theirs.lines()).filter(|(name, theirs)| name != theirs).map(|(name, _)| name).collect();
    let mangled: Vec<_> = known.iter().filter(|name| demangle(name.as_bytes()).is_none()).collect();
    assert!(known.len() > 5000 && mangled.is_empty(), "{} of {}: {:?}", mangled.len(), known.len(), mangled.first());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_jumble_gives_bounded_text_or_none(
        name in "_Z(1f|N|Z)(1a|I|E|J|T_|T0_|S_|S0_|S1_|Dp|DT|R|O|P|K|F|A1_|M|i|v|cv|Ul|_|X|L|sr|sp|cl|C1|N|Z|Q|rq|Tk|TL0__|W1m|Dk){0,20}",
    ) {
        prop_assert!(demangle(name.as_bytes()).is_none_or(|text| !text.is_empty() && text.len() <= 1 << 16));
    }
}
