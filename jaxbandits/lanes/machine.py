"""llvmlite: what this processor offers, and turning LLVM's text into a function that can be called."""

import ctypes
import dataclasses
import functools
import itertools
import platform
import sys
from types import ModuleType
from typing import Any

from jaxbandits.lanes.graph import Declined

OPTIMISATION_LEVEL = 1  # of LLVM's code generator
# XLA treats subnormal numbers as 0, which is also far faster. `play` sets that mode around `body`.
_PLAY = """
define void @play(ptr %table, ptr %scratch, ptr %constants, i32 %recalls) nounwind {{
{enter}
%flag = icmp ne i32 %recalls, 0
call void @body(ptr %table, ptr %scratch, ptr %constants, i1 %flag)
{leave}
ret void
}}
{declarations}
"""
_ON_X86 = _PLAY.format(
    enter="""%saved = alloca i32
%changed = alloca i32
call void @llvm.x86.sse.stmxcsr(ptr %saved)
%mode = load i32, ptr %saved
%flushing = or i32 %mode, 32832
store i32 %flushing, ptr %changed
call void @llvm.x86.sse.ldmxcsr(ptr %changed)""",
    leave="call void @llvm.x86.sse.ldmxcsr(ptr %saved)",
    declarations="declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
)
_ON_ARM = _PLAY.format(
    enter="""%mode = call i64 @llvm.aarch64.get.fpcr()
%flushing = or i64 %mode, 16777216
call void @llvm.aarch64.set.fpcr(i64 %flushing)""",
    leave="call void @llvm.aarch64.set.fpcr(i64 %mode)",
    declarations="declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
)
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)
_libraries = itertools.count()


@dataclasses.dataclass(frozen=True)
class Target:
    """A processor, in LLVM's words."""

    triple: str
    processor: str
    features: str
    width: int  # lanes in a vector of float32


@functools.cache
def _llvm() -> ModuleType:
    try:
        import llvmlite.binding as llvm  # late, since a library that does not load must leave XLA usable
    except (ImportError, OSError) as error:
        raise Declined(f"llvmlite does not load ({error})") from error
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def host() -> Target:
    """This machine's processor. Raises `Declined` if lanes have not been tested on its kind."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Declined(f"lanes are untested on {sys.platform} with {platform.machine()}")
    llvm = _llvm()
    features = llvm.get_host_cpu_features()
    if not (features.get("avx2") and features.get("fma")):
        raise Declined("lanes are untested on a processor without AVX2")
    width = 16 if features.get("avx512f") and features.get("avx512vl") else 8
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)


def object_code(text: str, target: Target) -> bytes:
    """The machine code of a module that defines `body`."""
    llvm = _llvm()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=OPTIMISATION_LEVEL, reloc="pic", codemodel="small"
    )
    with llvm.create_context() as context:
        whole = text + (_ON_X86 if target.triple.startswith("x86") else _ON_ARM)
        with llvm.parse_assembly(whole, context) as module:
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            return bytes(machine.emit_object(module))


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(use_jit_link=True)


class Loaded:
    """Machine code in this process. Its memory is freed with it."""

    def __init__(self, code: bytes) -> None:
        builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("play")
        self._library = builder.link(_linker(), f"lanes{next(_libraries)}")
        self.play = _PROTOTYPE(self._library["play"])
