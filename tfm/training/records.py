"""The lines of `metrics.jsonl`."""

import json

from tfm.errors import UserError
from tfm.runtime.paths import Path

METRICS = "metrics.jsonl"
VALID = "valid_"
UNSAID = ("temperature", "cross_validated", "examples")  # among the metrics of a validation, but no scores of it
Record = dict[str, float]


def read_metrics(path: Path) -> list[Record]:
    """Whole lines only: a run that was killed may have left half of one."""
    try:
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines if line]
    except ValueError:
        raise UserError(f"{path} is damaged; mend the line that is not JSON, or remove the file") from None


def validation_record(step: int, metrics: Record) -> Record:
    return {"step": step} | {VALID + name: value for name, value in metrics.items()}


def read_validations(path: Path) -> dict[int, Record]:
    """The metrics of each step that was validated."""
    return {
        int(record["step"]): {name.removeprefix(VALID): x for name, x in record.items() if name.startswith(VALID)}
        for record in read_metrics(path)
        if any(name.startswith(VALID) for name in record)
    }


def total_loss(metrics: Record) -> float:
    return metrics.get("loss", sum(value for name, value in metrics.items() if name.endswith("loss")))


def format_score(name: str, value: float) -> str:
    return f"{value:.3f}" if name.endswith("loss") else f"{value:.2f}"
