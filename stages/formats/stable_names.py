"""A function's name without the parts that a compiler or a JIT numbers afresh in each build."""

import re

_NUMBERED = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Copies that GCC and LLVM make of a function: f.isra.0, f() (.cold), f() [clone .part.1], f.llvm.1234.
        (r" \[clone \.[\w.]+\]| \((?:\.\w+)+\)", ""),
        (r"\.(?:isra|constprop|part|cold|lto_priv|llvm|__uniq|specialized)\.\d[\w.]*$|^(\w+)\.cold$", r"\1"),
        (r"^(\w+)\.\d+$", r"\1"),  # a nested C function, or a static one after link-time optimization
        (r"(\._omp_fn|\.omp_outlined\.?|\.omp_outlined_debug__\.?)\.\d+", r"\1"),
        # C++ lambdas and unnamed types: 'lambda0'(int), 'unnamed1', $_2, ._anon_3.
        (r"'(lambda|unnamed)\d+'", r"'\1'"),
        (r"(\$_|\._anon_)\d+", r"\1"),
        # GNU's {lambda(int)#2} and {unnamed type#1}, Rust's {closure#0} and {impl#3}, Swift's closure #1.
        (r"#\d+(?=\})|(?<=closure) #\d+", ""),
        # Rust's hashes of a function and of a crate.
        (r"::h[0-9a-f]{16}$|(?<=\w)\[[0-9a-f]{8,16}\](?=::)", ""),
        # Go's closures and wrappers: main.serve.func1.2. A plain function may be called main.func1.
        (r"(\.[^./]*\.(?:func|gowrap|deferwrap))\d+(?=$|[.-])", r"\1"),
        (r"(?<=\.func)(?:\.(?:func)?\d+)+", ".func"),
        (r"(\.(?:gowrap|deferwrap))\d+$", r"\1"),
        (r"(?<=-range)\d+|(?<=\.init)\.\d+$", ""),
        # Zig's generic instances, and D's lambdas.
        (r"(__(?:anon|struct)_|__lambda)\d+", r"\1"),
        # Java's Shop$$Lambda$12/0x00007f1c.run, lambda$main$0 and Shop$1.
        (r"(\$\$Lambda)(?:\$\d+)?(?:[/.+](?:0x[0-9a-f]+|\d+))*", r"\1"),
        (r"(?<=\w\$)\d+\b", ""),
        # V8's perf map marks a function's tier, and ends with its line: JS:*total /srv/cart.js:12:3.
        (r"^(?:JS|LazyCompile|Function):[*~^+]*'?(.*?)(?::\d+){0,2}$", r"JS:\1"),
    )
]


def stable_name(name: str) -> str:
    """Several closures of one function may get one name."""
    for pattern, replacement in _NUMBERED:
        name = pattern.sub(replacement, name)
    return name
