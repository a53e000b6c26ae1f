"""Plain transformers scripts, which do what the commands in `whole.py` do. Nothing here imports JAX or tfm."""

import sys
import time
from pathlib import Path

import torch
import transformers

ROW, ROWS, MASK_RATE = 512, 8, 0.15  # as `tfm pretrain bert --init` has them


def fill_mask(name: str, file: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name)
    inputs = tokenizer(Path(file).read_text(), return_tensors="pt")
    with torch.inference_mode():
        logits = model(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id]
    print(tokenizer.convert_ids_to_tokens(logits.topk(5).indices[0]))


def pretrain(name: str, file: str, valid_file: str, valid_rows: str, precision: str, out: str) -> None:
    """Like ours, it has logits at the masked tokens alone, drops out no attention weights, and saves its optimizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForPreTraining.from_pretrained(name, attention_probs_dropout_prob=0.0)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)

    def loss_on(file: str, rows: int) -> torch.Tensor:
        ids = torch.tensor(tokenizer(Path(file).read_text(), verbose=False).input_ids[: rows * ROW]).view(rows, ROW)
        masked = torch.rand(ids.shape) < MASK_RATE
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            output = model.bert(ids.masked_fill(masked, tokenizer.mask_token_id))
            tokens, pairs = model.cls(output.last_hidden_state[masked], output.pooler_output)
            cross_entropy = torch.nn.functional.cross_entropy
            return cross_entropy(tokens, ids[masked]) + cross_entropy(pairs, torch.zeros(rows, dtype=torch.long))

    model.train()
    loss_on(file, ROWS).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    model.eval()
    with torch.no_grad():
        print(loss_on(valid_file, int(valid_rows)).item())
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    torch.save(optimizer.state_dict(), Path(out, "optimizer.pt"))


def embed(name: str, file: str, times: str) -> None:
    """Prints the seconds of the last time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    for _ in range(int(times)):
        started = time.perf_counter()
        with torch.inference_mode():
            model(**tokenizer(Path(file).read_text().strip(), return_tensors="pt")).last_hidden_state.mean(dim=1)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    {"fill_mask": fill_mask, "pretrain": pretrain, "embed": embed}[sys.argv[1]](*sys.argv[2:])
