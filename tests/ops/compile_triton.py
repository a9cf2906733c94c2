"""Compiles, with no GPU, what the Triton back end would launch. Run apart from the interpreter.

Each line of the output is a kernel's name, its target and its number of warps.
"""

import os
import re
from dataclasses import replace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from freshbatch import ops
from freshbatch.ops import triton_backend, triton_neighbours, triton_pad_kernels, triton_padding
from freshbatch.ops.packed_rows import PackedValues, PaddedAxis, Selection
from freshbatch.ops.packed_text import PackedText
from freshbatch.ops.runs import Run
from freshbatch.ops.torch_neighbours import Rows
from freshbatch.ops.triton_launch import DEFAULT_WARPS, WARPS_VARIABLE


def compile_launches_for(capability, warps):
    """From now on, a launch compiles its kernel for this GPU, and runs nothing."""
    os.environ[WARPS_VARIABLE] = str(warps)
    target = GPUTarget("cuda", capability, 32)

    def compile_instead(kernel, *, grid, warmup, **given):
        arguments = {name: given.pop(name) for name in kernel.arg_names}
        # What a real launch looks its compiled kernel up by. No key or size may change it.
        bind = create_function_from_signature(kernel.signature, kernel.params, make_backend(target))
        bound, specialisation, _ = bind(**arguments)
        signature = {name: kind for name, (kind, _) in zip(bound, specialisation, strict=True)}
        constants = {name: bound[name] for name in bound if signature[name] == "constexpr"}
        scalars = [
            p.name for p in kernel.params if type(bound[p.name]) is int and not p.is_constexpr
        ]
        assert all(signature[name] == "i64" and -(2**63) <= bound[name] < 2**63 for name in scalars)
        for value in (0, 1, 16, 2**31, 2**63 - 1):
            assert bind(**arguments | dict.fromkeys(scalars, value))[1] == specialisation

        # A launch also tells the compiler which pointers are aligned.
        hints = {
            (place,): make_backend(target).parse_attr(hint)
            for place, (kind, hint) in enumerate(specialisation)
            if kind.startswith("*") and hint
        }
        source = ASTSource(kernel, signature, constants, hints)
        compiled = triton.compile(source, target=target, options=given)
        assert compiled.asm["cubin"]
        assert warps > 1 or "bar.sync" not in compiled.asm["ptx"]
        if kernel.fn.__module__ == triton_pad_kernels.__name__:
            assert not hints
            assert not re.search(r"arith\.muli .*i32", compiled.asm["ttir"]), "it would overflow"
        print(kernel.__name__, f"sm_{capability}", compiled.metadata.num_warps)

    JITFunction.run = compile_instead


def launch_sampling(every_variant):
    pairs = np.array([[0, 1], [1, 0]], np.int32)
    exact, folded = (ops.Ragged.from_sorted(pairs, (2, ids)) for ids in (4, 4000))
    permutation, indices = ops.Permutation.keyed(2, 1), torch.arange(2)
    plain, distinct = ops.Draws(1, 1), ops.Draws(1, 1, distinct=True)
    typed = replace(folded, id_ranges=torch.tensor([[0, 2], [0, 4000]], dtype=torch.int32))
    variants = [
        (exact, ops.Recipe("triples", permutation, plain)),
        (typed, ops.Recipe("grouped", permutation, plain, order=indices)),
        (exact.weighted(np.ones(4)), ops.Recipe("triples", permutation, plain)),
        (exact, ops.Recipe("labelled", permutation, distinct)),
        (exact, ops.Recipe("labelled", permutation, plain, values=torch.ones(2))),
    ]
    triton_backend.permute(permutation, range(2), torch.device("cpu"))
    triton_backend.draw(folded, indices, indices, plain)
    for table, recipe in variants if every_variant else variants[:1]:
        triton_backend.sample(table, recipe, range(2))
    triton_backend.contains(folded, indices[:, None], indices[None])
    triton_backend.absent_mask(typed, indices, indices)
    triton_backend.draw_distinct(exact, indices, indices, indices, ops.Draws(1, 2, distinct=True))
    rows = Rows(indices, indices, indices)
    triton_neighbours.pick_by_weight(rows, indices, 1, 1, False)
    for is_replaced in [False, True][: 1 + every_variant]:
        triton_neighbours.pick_uniformly(rows, indices, indices, 1, 2, is_replaced)


def launch_padding(every_variant):
    ones, indices = np.ones(2, np.int64), torch.arange(3)
    chosen = Selection(Run(ones, torch.device("cpu")), ones, indices[1:])
    axis, edge_index = PaddedAxis(chosen, ones, indices, ones), torch.zeros(2, 2, dtype=torch.int64)
    table = ops.Ragged.from_lists([[0], [1]], 2)
    ids = indices.int()

    triton_padding.pad_ids(ids, indices, indices[:2], 2)
    triton_padding.pad_windows(indices, indices[1:], indices[:2], 2, 0)
    triton_padding.block_masks(axis, axis)
    triton_padding.adjacency(edge_index, axis, axis, axis)
    for values in [torch.ones(2), None][: 1 + every_variant]:
        list(triton_padding.dense_rows(table, values, ones, chosen))
        triton_padding.pad_texts(
            PackedText(indices, ids, indices, ids, ids, values), indices, [1, 1]
        )
    for dtype in [torch.bfloat16, torch.bool, torch.float32] if every_variant else [torch.float64]:
        triton_padding.pad_values(PackedValues(torch.ones(2, dtype=dtype), 0, 1), axis)
        # With nothing run, this sorts and gathers arbitrary numbers, which does no harm.
        triton_padding.weighted_adjacency(edge_index, torch.ones(2, dtype=dtype), axis, axis, axis)
    if every_variant:
        blocks = (
            PackedValues(torch.ones(2), 0, 0),
            indices,
            edge_index,
            chosen,
            np.ones((2, 2), int),
        )
        triton_padding.pad_blocks(*blocks)


if __name__ == "__main__":
    for capability, warps in [(90, DEFAULT_WARPS), (80, 4)]:
        compile_launches_for(capability, warps)
        launch_sampling(every_variant=capability == 90)
        launch_padding(every_variant=capability == 90)
