"""The table."""

import os
import platform
from dataclasses import astuple, dataclass

import grpc
import psutil

FAILED = "**FAILED**"
MB = 1_000_000
_HEADER = "| Case | toolcrib | Beside | Ratio | Target | Result |\n|---|---|---|--:|--:|---|"


@dataclass(frozen=True)
class Row:
    case: str
    ours: str
    beside: str = ""
    ratio: str = ""
    target: str = ""
    result: str = ""

    def markdown(self):
        return f"| {' | '.join(astuple(self))} |"


def verdict(met):
    return "met" if met else "**missed**"


def at_most(case, ours, beside, ratio, most):
    return Row(case, ours, beside, f"{ratio:.2f} ×", f"≤ {most} ×", verdict(ratio <= most))


def faster(case, ours, beside, ratio, least):
    return Row(
        case, ours, beside, f"{ratio:.1f} × as fast", f"≥ {least} ×", verdict(ratio >= least)
    )


def within(case, ours, beside, seconds, most):
    return Row(case, ours, beside, target=f"≤ {most} s", result=verdict(seconds <= most))


def ms(seconds):
    decimals = 2 if seconds < 0.01 else 1 if seconds < 0.1 else 0
    return f"{1000 * seconds:,.{decimals}f} ms"


def with_cpu(timing):
    return f"{ms(timing.median)} (CPU {ms(timing.cpu)})"


def table(rows):
    return "\n".join([_HEADER, *(row.markdown() for row in rows)])


def conditions(seconds, quick):
    line = (
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, "
        f"grpcio {grpc.__version__}. The run took {seconds:.0f} s."
    )
    return line + " It was `--quick`: counts were cut down, so the figures are rough." * quick
