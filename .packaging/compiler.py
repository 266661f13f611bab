"""Turns the machine into C: mypyc's own steps, with three more between its analysis and its output.

1. mypyc counts a reference whenever a local variable is given an object. The machine keeps each of
   its parts (objects of final classes) for as long as it runs, so local variables borrow them.
2. A call that cannot fail is not checked for failure.
3. The C compiler is told which functions to inline, since mypyc's error paths mislead it.

Stored references are still counted, and every check of a type or an index stays. These steps use
mypyc's internals, so pyproject.toml pins its version.
"""

import sys
from collections import defaultdict
from pathlib import Path

from mypy.fscache import FileSystemCache
from mypyc import build
from mypyc.codegen import emitmodule
from mypyc.common import NATIVE_PREFIX
from mypyc.errors import Errors
from mypyc.ir import ops
from mypyc.ir.class_ir import ClassIR
from mypyc.ir.func_ir import FuncDecl, FuncIR
from mypyc.ir.rtypes import RInstance, RType, RVec, is_none_rprimitive, optional_value_type
from mypyc.irbuild.mapper import Mapper
from mypyc.namegen import NameGenerator
from mypyc.options import CompilerOptions
from setuptools import Extension

GROUP = "hyperlag.model.machine._native"
SETTINGS = {"group_name": GROUP, "include_runtime_files": False}  # or they would be inlined too
ITEM_READERS = ("CPyList_GetItem", "CPyList_GetItemShort", "CPyList_GetItemInt64")
SMALL, GROWTH = 40, 1200  # in operations: a function that is always inlined, and all further copies
ENTRY = "run"  # Python calls it, so it needs a whole copy of its own
INTRINSICS = ("highest_bit", "lowest_bit")
QUICK_CALLS = ("PyErr_", "CPyInt64_", "CPyTagged_", "CPyLong_AsInt64")
Attribute = tuple[ClassIR, str]


def operations(function: FuncIR) -> list[ops.Op]:
    return [op for block in function.blocks for op in block.ops]


def is_part(kind: RType) -> bool:
    kind = optional_value_type(kind) or kind
    return isinstance(kind, RInstance) and kind.class_ir.is_final_class


def attribute(op: ops.GetAttr | ops.SetAttr) -> Attribute:
    return op.class_type.class_ir, op.attr


def reads_item(op: ops.Value) -> bool:
    if isinstance(op, ops.CallC):
        return op.function_name.removesuffix("Borrow") in ITEM_READERS
    return isinstance(op, ops.LoadMem)


def borrowable(function: FuncIR, replaced: set[Attribute]) -> set[ops.Value]:
    """Arguments, None, the parts that are read from others, and what parts never replace."""
    found: set[ops.Value] = set(function.arg_regs)
    origins: dict[ops.Value, list[ops.Value]] = defaultdict(list)
    for op in operations(function):
        if isinstance(op, ops.Assign):
            origins[op.dest].append(op.src)
        elif isinstance(op, ops.Cast):
            origins[op].append(op.src)
            if is_part(op.type) and reads_item(op.src):
                found.add(op.src)
        elif isinstance(op, ops.Box) and is_none_rprimitive(op.src.type):
            found.add(op)
        elif isinstance(op, ops.GetAttr) and not op.allow_error_value:
            lasts = is_part(op.type) or (is_part(op.class_type) and attribute(op) not in replaced)
            if lasts and not op.class_type.class_ir.get_method(op.attr):  # not a property
                found.add(op)
    found.update(origins)
    found = {each for each in found if isinstance(each.type, RVec) or not each.type.is_unboxed}
    while owners := {value for value in found if not found.issuperset(origins[value])}:
        found -= owners
    return found


def borrow(function: FuncIR, replaced: set[Attribute]) -> None:
    """Count a borrowed value only where something else takes it over."""
    borrowed = borrowable(function, replaced)
    for block in function.blocks:
        kept: list[ops.Op] = []
        for op in block.ops:
            if isinstance(op, ops.IncRef | ops.DecRef) and op.src in borrowed:
                continue
            if (op.dest if isinstance(op, ops.Assign) else op) not in borrowed:
                kept += [ops.IncRef(value) for value in op.stolen() if value in borrowed]
            elif not op.is_borrowed and not isinstance(op, ops.Assign):
                op.is_borrowed = True
                if isinstance(op, ops.CallC):
                    op.function_name += "Borrow"
            kept.append(op)
        block.ops = kept


def drop_idle_checks(function: FuncIR, infallible: set[FuncDecl]) -> None:
    """An i64 result is compared with the value that marks an error, even if there can be none."""
    for block in function.blocks:
        branch = block.terminator
        if isinstance(branch, ops.Branch) and branch.rare:
            test = branch.value
            call = test.lhs if isinstance(test, ops.ComparisonOp) else None
            if isinstance(call, ops.Op) and callee(call) in infallible:
                block.ops[-1] = ops.Goto(branch.false)


def callee(op: ops.Op) -> FuncDecl | None:
    """None unless this is a call whose target is known."""
    if isinstance(op, ops.MethodCall):
        owner = op.receiver_type.class_ir
        return owner.method_decl(op.method) if owner.is_method_final(op.method) else None
    return op.fn if isinstance(op, ops.Call) else None


def is_slow(op: ops.Op) -> bool:
    """Whether it allocates or calls into Python, which the usual path never does."""
    if isinstance(op, ops.CallC):
        return not reads_item(op) and not op.function_name.startswith(QUICK_CALLS)
    return isinstance(op, ops.Call) and op.fn.name[0].isupper()


def inlining(functions: list[FuncIR], names: NameGenerator) -> list[str]:
    """A function is inlined if its copies are few or small. Mark the others."""
    callers: dict[FuncDecl | None, list[FuncIR]] = defaultdict(list)
    for function in functions:
        for op in operations(function):
            callers[callee(op)].append(function)
    copies: dict[FuncIR, int] = {}

    def count_copies(function: FuncIR) -> int:
        """0 if it is not inlined."""
        if function not in copies:
            copies[function] = 0  # it may call itself
            body = operations(function)
            count = sum(max(count_copies(caller), 1) for caller in callers[function.decl])
            cheap = len(body) < SMALL or (count - 1) * len(body) < GROWTH
            if cheap and function.name != ENTRY and not any(map(is_slow, body)):
                copies[function] = count
        return copies[function]

    return [
        f"WHOLE({NATIVE_PREFIX}{function.cname(names)})\n"
        for function in functions
        if not count_copies(function) and not function.decl.is_prop_getter
    ]


def improve(functions: list[FuncIR]) -> None:
    every = [op for function in functions for op in operations(function)]
    replaced = {attribute(op) for op in every if isinstance(op, ops.SetAttr)}
    infallible = {
        function.decl
        for function in functions
        if function.name in INTRINSICS
        or not any(isinstance(op, ops.LoadErrorValue) for op in operations(function))
    }
    for function in functions:
        borrow(function, replaced)
        drop_idle_checks(function, infallible)


def generate(paths: list[str]) -> tuple[list[list[tuple[str, str]]], list[tuple[str, list, bool]]]:
    """The C files and the library files that they need, as `mypycify` takes them."""
    settings, files = CompilerOptions(**SETTINGS), FileSystemCache()
    own, sources, options = build.get_mypy_config(paths, None, settings, files)
    groups, errors = [(own, GROUP)], Errors(options)
    checked = emitmodule.parse_and_typecheck(sources, options, settings, groups, files)
    if checked.errors:
        sys.exit("\n".join(checked.errors))
    mapper = Mapper({source.module: GROUP for source in own})
    modules = emitmodule.compile_modules_to_ir(checked, mapper, settings, errors)
    if errors.num_errors:
        sys.exit("\n".join(errors.new_messages()))
    every = (function for module in modules.values() for function in module.functions)
    functions = [function for function in every if not function.name.startswith("__")]
    improve(functions)

    hints = [Path(__file__).with_name("hints.h").read_text()]
    hints += inlining(functions, NameGenerator([list(modules)]))
    texts = []
    for name, text in emitmodule.compile_ir_to_c(groups, modules, checked, mapper, settings)[GROUP]:
        for intrinsic in INTRINSICS:
            text = text.replace(f"= {NATIVE_PREFIX}arithmetic___{intrinsic}(", f"= {intrinsic}(")
        texts.append((name, "".join([text, *hints]) if "_internal" in name else text))
    needed = emitmodule.collect_source_dependencies(modules)
    return [texts], sorted((each.path, each.include_dirs, each.internal) for each in needed)


def extensions(paths: list[str], debug_level: str, opt_level: str = "2") -> list[Extension]:
    """Level 3 takes far longer to compile."""
    modules = build.mypycify(
        paths,
        opt_level=opt_level,
        debug_level=debug_level,
        skip_cgen_input=generate(paths),
        **SETTINGS,
    )
    if sys.platform != "win32":
        # The first holds all the code. Reading two fields as a vector stalls after writing each.
        modules[0].extra_compile_args = [*modules[0].extra_compile_args, "-fno-tree-slp-vectorize"]
    return modules
