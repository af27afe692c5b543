"""What to write for the words of TileLang and Triton that this language lacks."""

from typing import NoReturn

_ADVICE = {
    ("get_thread_binding", "thread_binding", "vectorized", "arange"): (
        "programs never see a thread or a vector, so loop over elements with T.Parallel"
    ),
    ("sync_threads", "annotate_layout", "use_swizzle"): "barriers and layouts are automatic, so leave it out",
    ("alloc_local", "alloc_var", "zeros"): "registers come from T.alloc_fragment",
    ("program_id", "get_block_binding"): "a block's indices come from `with T.Kernel(m, n) as (i, j):`",
    ("prim_func", "macro"): "a kernel is a function under @microtile.jit, and a plain function is a macro",
    ("Tensor", "dynamic", "symbolic", "constexpr"): (
        "types and sizes come from the arrays that are passed, and keyword-only arguments are constants"
    ),
    ("dot", "dot_scaled", "matmul"): "write T.gemm, for plain and scaled tiles alike",
    ("load", "store"): "move tiles with T.copy, and subscript a buffer for one element",
    ("where",): "write T.if_then_else",
    ("Then", "Else"): "write `with T.If(c):`, and then `with T.If(~c):`",
}


def refuse_word(name: str) -> NoReturn:
    advice = "".join(f": {advice}" for words, advice in _ADVICE.items() if name in words)
    raise AttributeError(f"microtile.language has no {name}{advice}", name=name)
