"""Compiles, with no GPU, what the Triton back end would launch. Run apart from the interpreter."""

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from freshbatch import ops
from freshbatch.ops import triton_backend

TARGET = GPUTarget("cuda", 90, 32)
POINTERS = {torch.int64: "*i64", torch.int32: "*i32", torch.uint8: "*u8", torch.float32: "*fp32"}


def compile_instead(kernel, output, **arguments):
    arguments |= {"count": output.numel(), "BLOCK": triton_backend._BLOCK}
    assert set(arguments) == set(kernel.arg_names)
    signature, constants, scalars = {}, {}, []
    for parameter in kernel.params:
        name, value = parameter.name, arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, torch.Tensor):
            signature[name] = POINTERS[value.dtype]
        else:
            assert 0 <= value < 2**63
            signature[name] = "i64"
            scalars.append(name)

    # What a real launch looks its compiled kernel up by. No key or size may change it.
    bind = create_function_from_signature(kernel.signature, kernel.params, make_backend(TARGET))
    for value in (0, 1, 16, 2**31, 2**63 - 1):
        bound, specialisation, _ = bind(**arguments | dict.fromkeys(scalars, value))
        assert specialisation == bind(**arguments)[1]
        assert [kind for kind, _ in specialisation] == [signature[name] for name in bound]

    source = ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=TARGET, options=triton_backend._OPTIONS)
    assert compiled.asm["cubin"]
    assert "bar.sync" not in compiled.asm["ptx"]
    print(kernel.__name__)


triton_backend._launch = compile_instead
pairs = np.array([[0, 1], [1, 0]], np.int32)
exact, folded = (ops.Ragged.from_sorted(pairs, (2, ids)) for ids in (4, 4000))
permutation, indices = ops.Permutation.keyed(2, 1), torch.arange(2)
plain, distinct = ops.Draws(1, 1), ops.Draws(1, 1, distinct=True)

triton_backend.permute(permutation, range(2), torch.device("cpu"))
triton_backend.draw(folded, indices, indices, plain)
for table, recipe in [
    (exact, ops.Recipe("triples", permutation, plain)),
    (folded, ops.Recipe("grouped", permutation, plain, order=indices)),
    (exact.weighted(np.ones(4)), ops.Recipe("triples", permutation, plain)),
    (exact, ops.Recipe("labelled", permutation, distinct)),
    (exact, ops.Recipe("labelled", permutation, plain, values=torch.ones(2))),
]:
    triton_backend.sample(table, recipe, range(2))
