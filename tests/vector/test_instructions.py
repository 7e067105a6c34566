"""Each processor's form of the two byte instructions, against their definition."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from numba.core.registry import cpu_target

from certa_core.native.compiler import has_cpu_feature, kernel
from certa_core.native.lanes import load, store
from certa_core.native.layout import Span, i8, i32, u8
from certa_core.vector import instructions
from certa_core.vector.instructions import dot_bytes, look_up


def pretend(monkeypatch, features):
    monkeypatch.setattr(instructions, "has_cpu_feature", lambda _, name: name in features)


@pytest.mark.parametrize("feature", [None, "avx2", "avx512bw", "avx512vnni", "neon", "dotprod"])
def test_each_form_that_this_processor_can_run(monkeypatch, feature):
    if feature and not has_cpu_feature(cpu_target.target_context, feature):
        pytest.skip(f"the processor being compiled for lacks {feature}")
    pretend(monkeypatch, {feature})
    monkeypatch.setattr("certa_core.native.compiler._Cache.load_overload", lambda *_: None)
    monkeypatch.setattr("certa_core.native.compiler._Cache.save_overload", lambda *_: None)

    @kernel
    def run(small: Span[u8], signed: Span[i8], sums: Span[i32], found: Span[u8]) -> None:
        for at in range(0, len(small), 64):
            left, right = load(small, at, 64), load(signed, at, 64)
            store(sums, at >> 2, dot_bytes(load(sums, at >> 2, 16), left, right))
            store(found, at, look_up(load(found, at, 64), left & 15))

    rng = np.random.default_rng(0)
    small, signed = rng.integers(0, 128, 6400, np.uint8), rng.integers(-127, 128, 6400, np.int8)
    small[:128], signed[:64], signed[64:128] = 127, 127, -127
    sums, tables = rng.integers(-9, 9, 1600, np.int32), rng.integers(0, 256, 6400, np.uint8)
    right_sums = sums + (small.astype(int) * signed).reshape(-1, 4).sum(axis=1)
    right_found = np.take_along_axis(tables.reshape(-1, 16), (small & 15).reshape(-1, 16), axis=1)
    run(small, signed, sums, tables)
    assert sums.tolist() == right_sums.tolist()
    assert tables.tolist() == right_found.ravel().tolist()


@pytest.mark.parametrize(
    ("processor", "features", "emit", "first", "mnemonic", "count"),
    [
        ("aarch64", {"neon"}, instructions._emit_look_up, [], "tbl", 4),
        ("aarch64", {"neon", "dotprod"}, instructions._emit_dot_bytes, [32], "sdot", 4),
        ("x86_64", {"avx512bw"}, instructions._emit_look_up, [], "vpshufb", 1),
        ("x86_64", {"avx512bw"}, instructions._emit_dot_bytes, [32], "vpmaddubsw", 1),
        ("x86_64", {"avx512bw", "avx512vnni"}, instructions._emit_dot_bytes, [32], "vpdpbusd", 1),
    ],
)
def test_other_processors_forms_compile(
    monkeypatch, processor, features, emit, first, mnemonic, count
):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(f"{processor}-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {processor}")
    pretend(monkeypatch, features)
    rows = [ir.VectorType(ir.IntType(bits), 512 // bits) for bits in [*first, 8, 8]]
    function = ir.Function(ir.Module(), ir.FunctionType(rows[0], rows), "run")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(None, builder, None, function.args))
    machine = target.create_target_machine(features=",".join(f"+{name}" for name in features))
    assembly = machine.emit_assembly(llvm.parse_assembly(str(function.module)))
    assert assembly.count(mnemonic) == count
