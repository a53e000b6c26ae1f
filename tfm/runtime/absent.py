"""GPUs that are not here. XLA compiles for them from a description, with the `cuda` extra's libraries and no driver."""

import importlib.util
import os
import re
from typing import Any, NamedTuple

from jax.extend.mlir import ir

from tfm.errors import UserError, first_line
from tfm.runtime.extras import install_command
from tfm.runtime.target import Target

MOST_DEVICES, PER_HOST = 1024, 8


class Card(NamedTuple):
    name: str
    generation: int  # the major number of its compute capability
    memory: int
    bandwidth: float
    l2_cache: int
    cores: int
    core_units: int
    core_memory: int
    gigahertz: float


CARDS = {
    "h100": Card("NVIDIA H100 80GB HBM3", 9, 84_929_347_584, 3.35e12, 50 * 2**20, 132, 128, 228 * 2**10, 1.98),
    "h200": Card("NVIDIA H200", 9, 150_000_000_000, 4.8e12, 60 * 2**20, 132, 128, 228 * 2**10, 1.98),
    "a100": Card("NVIDIA A100-SXM4-80GB", 8, 84_929_347_584, 2.04e12, 40 * 2**20, 108, 64, 164 * 2**10, 1.41),
}
JAX_SHARE = 0.75  # of a GPU's memory, which JAX takes by default
CUDNN_ATTENTION, STAND_IN = "__cudnn$fmha", "stand_in_for_cudnn"  # the targets of custom calls


def absent_target(on: str) -> Target:
    """`on` is KIND:COUNT, such as h100:8."""
    found = re.fullmatch(r"([a-z0-9]+)(?::([0-9]{1,9}))?", on.lower())
    if not found or found[1] not in CARDS or not 1 <= int(found[2] or 1) <= MOST_DEVICES:
        raise UserError(
            f"--on must be KIND:COUNT, such as h100:8, with a kind of {', '.join(CARDS)} "
            f"and a count from 1 to {MOST_DEVICES}; not {on!r}"
        )
    card, count = CARDS[found[1]], int(found[2] or 1)
    remedy = f"--on needs the cuda extra, and no GPU; run: {install_command('cuda')}"
    if not importlib.util.find_spec("jax_plugins"):
        raise UserError(remedy)
    from jax.experimental import topologies

    try:
        topology = topologies.get_topology_desc(
            found[1], "cuda", topology=f"1x1x{count}", target_config=_describe(card)
        )
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{remedy} ({first_line(error)})") from None
    share = os.environ.get("XLA_CLIENT_MEM_FRACTION") or os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION") or JAX_SHARE
    hosts = 1 if count % PER_HOST else count // PER_HOST
    return Target("gpu", card.name, tuple(topology.devices), False, float(share) * card.memory, hosts)


def compile_for(target: Target, lowered: Any) -> Any:
    """`lowered.compile()`, for devices that may be absent.

    XLA has cuDNN build its attention, which takes a driver. So with no device, each call of it becomes one that does
    nothing, and has the same operands and results. Such a program can be measured, and must not be run.
    """
    if target.present:
        return lowered.compile()

    def replace_cudnn(operation: Any) -> Any:
        attributes = operation.attributes
        if "call_target_name" in attributes and attributes["call_target_name"].value.startswith(CUDNN_ATTENTION):
            attributes["call_target_name"] = ir.StringAttr.get(STAND_IN, operation.context)
        return ir.WalkResult.ADVANCE

    lowered.compiler_ir().operation.walk(replace_cudnn)
    return lowered.compile({"xla_gpu_mock_custom_calls": True})


def assumptions(target: Target, hlo: str) -> list[str]:
    """What only the devices could tell of a program from `compile_for`."""
    if target.present:
        return []
    assumed = [f"JAX gets {target.memory / 1e9:.1f} GB of each {target.kind}"]
    if STAND_IN in hlo:
        assumed.append("cuDNN's attention passes its check, and needs no workspace")
    return assumed


def _describe(card: Card) -> str:
    """As the text of XLA's `GpuTargetConfigProto`."""
    return f"""
    platform_name: "CUDA"
    device_description_str: "{card.name}"
    dnn_version_info {{ major: 9 minor: 19 }}
    runtime_version {{ major: 12 minor: 9 }}
    gpu_device_info {{
      cuda_compute_capability {{ major: {card.generation} }}
      device_memory_size: {card.memory}
      memory_bandwidth: {card.bandwidth:.0f}
      l2_cache_size: {card.l2_cache}
      core_count: {card.cores}
      fpus_per_core: {card.core_units}
      clock_rate_ghz: {card.gigahertz}
      shared_memory_per_core: {card.core_memory}
      shared_memory_per_block_optin: {card.core_memory - 1024}
      shared_memory_per_block: 49152
      registers_per_core_limit: 65536
      registers_per_block_limit: 65536
      threads_per_warp: 32
      threads_per_block_limit: 1024
      threads_per_core_limit: 2048
      block_dim_limit_x: 2147483647
      block_dim_limit_y: 65535
      block_dim_limit_z: 65535
    }}"""
