"""Lets a kernel see that its call was cancelled or has run out of time."""

import time
from typing import Any

from numba import types
from numba.core import cgutils

from certa_core.native.bits import call_llvm
from certa_core.native.compiler import instruction
from certa_core.native.lowering import I32, I64
from certa_model.call import NO_DEADLINE

# The clock behind time.monotonic_ns: the first on macOS, the second elsewhere.
_CLOCK = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)


@instruction
def should_stop(_typing: Any, call: Any) -> Any:
    """Say whether to give up. The kernel then returns early, and its caller runs `call.check()`.

    It costs one load when the call has no deadline, and a read of the clock when it has one.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        deadline = builder.load_atomic(builder.bitcast(args[0], I64.as_pointer()), "monotonic", 8)
        clock = cgutils.alloca_once(builder, I64, size=2)
        passed = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_then(builder.icmp_signed("!=", deadline, I64(NO_DEADLINE))):
            call_llvm(builder, "clock_gettime", I32, I32(_CLOCK), clock)
            seconds, nanoseconds = (builder.load(builder.gep(clock, [I64(i)])) for i in (0, 1))
            now = builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)
            builder.store(builder.icmp_signed(">=", now, deadline), passed)
        return builder.load(passed)

    return types.boolean(call), emit
