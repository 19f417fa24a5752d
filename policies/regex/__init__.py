r"""The regular expressions of `matches` conditions, and what they cost to compile and to run.

Patterns run on Rust's `regex` crate, which comes with pydantic-core and never backtracks. But policies are evaluated on
the writer, which all tenants share, so the cost of a pattern must also be small and known beforehand.

| Module | Job |
|---|---|
| `matcher` | `Regex`, the class that the rest of `policies` uses |
| `syntax` | Splits a pattern into tokens, and compiles one |
| `alphabet` | Shrinks Unicode classes such as `\w`, which otherwise take megabytes to compile |
| `size` | Estimates a pattern's compiled size from its tokens, without compiling it |
"""
