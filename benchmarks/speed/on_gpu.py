"""What the jobs for a GPU share. With BENCHMARK_TOY set they shrink, so that a CPU can test them."""

import os
import subprocess
import sys

TOY = bool(os.environ.get("BENCHMARK_TOY"))
SIZES = {"width": 32, "layers": 1, "heads": 2, "ffn_width": 64, "max_length": 64, "vocab_size": 400} if TOY else {}
STEPS = 2 if TOY else 20
# PyTorch's two kernels of fused attention. The faster one counts.
KERNELS = {"torch bfloat16 compiled cudnn": "CUDNN_ATTENTION", "torch bfloat16 compiled flash": "FLASH_ATTENTION"}


def peers() -> list[str]:
    if TOY:
        return ["torch float32 eager"]
    if subprocess.run([sys.executable, "-c", "import jax, sys; sys.exit(jax.default_backend() != 'gpu')"]).returncode:
        sys.exit("this benchmark needs JAX with a GPU")
    return list(KERNELS)


def with_kernel(side: str, turn):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def run() -> int:
        with sdpa_kernel(getattr(SDPBackend, KERNELS.get(side, "MATH"))):
            return turn.run()

    return turn._replace(run=run)


def aligned(vocabulary: int) -> int:
    """The peer's vocabulary is padded to whole tiles, as ours is inside the loss."""
    return vocabulary + -vocabulary % 64
