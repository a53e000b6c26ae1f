"""Text Embeddings Inference (TEI): embedding, reranking and classifying."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import expit

from tfm import __version__
from tfm.errors import UserError
from tfm.runtime.console import counted
from tfm.serving.batcher import Job
from tfm.serving.call import Call, Fields, Strings, Texts, as_list, parsed
from tfm.serving.service import Service
from tfm.tasks.finetune.problem import Prediction, shown

ERROR_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}
WITH_RECORDS = ("tag", "qa")  # tasks that TEI lacks


class Cutting(Fields):
    truncate: bool | None = None
    truncation_direction: Literal["right", "Right"] | None = None


class EmbedRequest(Cutting):
    inputs: Texts
    normalize: bool | None = None
    prompt_name: str | None = None
    dimensions: Annotated[int, Field(ge=1)] | None = None
    encoding_format: Literal["float"] | None = None


class RerankRequest(Cutting):
    query: str
    texts: Annotated[Strings, Field(description="a list of texts")]
    raw_scores: bool = False
    return_text: bool = False


class Question(Fields):
    question: str
    context: str


class PredictRequest(Cutting):
    inputs: Annotated[
        str | Strings | Annotated[list[Strings], Field(fail_fast=True)] | Question,
        Field(description="a text, a pair of texts, or a list that has a list of texts for each example"),
    ]
    raw_scores: bool = False


async def embed(call: Call) -> list[list[float]]:
    """As in TEI, vectors have length 1 unless someone says otherwise."""
    asked, service = parsed(EmbedRequest, await call.json()), call.service
    normalize = service.vectors.normalize is not False if asked.normalize is None else asked.normalize
    job = service.embedding(normalize=normalize, prompt_name=asked.prompt_name, dimensions=asked.dimensions)
    found = await call.answers(job, "inputs", as_list(asked.inputs), may_cut=asked.truncate)
    return [one.vector.tolist() for one in found]


async def rerank(call: Call) -> list[dict[str, Any]]:
    asked = parsed(RerankRequest, await call.json())
    scores = await relevance(call, asked.query, asked.texts, asked.truncate)
    ranks = [{"index": index, "score": score} for index, score in enumerate(scores)]
    ranks.sort(key=lambda rank: -rank["score"])
    for rank in ranks:
        if call.service.model.scores_pairs and not asked.raw_scores:
            rank["score"] = float(expit(rank["score"]))
        if asked.return_text:
            rank["text"] = asked.texts[int(rank["index"])]
    return ranks


async def relevance(call: Call, query: str, texts: list[str], may_cut: bool | None = None) -> list[Any]:
    """The scores that `rank` gives, in the order of the texts."""
    service = call.service
    if not query.strip():
        raise UserError("the query is blank")
    call.require_short([query], "query")
    if service.model.scores_pairs:
        return await call.answers(service.scoring_pairs(), "texts", [(query, text) for text in texts], may_cut=may_cut)
    documents = await call.answers(Job(service.retriever.documents), "texts", texts, may_cut=may_cut)
    queries = await call.answers(Job(service.retriever.queries), "query", [query], may_cut=may_cut)
    return service.retriever.similarities(np.stack(queries), np.stack(documents))[0].tolist()


async def predict(call: Call) -> Any:
    asked, task = parsed(PredictRequest, await call.json()), call.service.model.task
    if asked.raw_scores and task in (*WITH_RECORDS, "choose"):
        raise UserError(f"raw_scores does not apply to a model for {task}")
    examples, is_batch, found = await predictions(call, asked)
    if task in WITH_RECORDS:
        replies: list[Any] = list(map(shown, found))
    else:
        replies = [ranked(one, example, asked.raw_scores) for one, example in zip(found, examples, strict=True)]
    return replies if is_batch else replies[0]


async def predictions(call: Call, asked: PredictRequest) -> tuple[list[Any], bool, list[Prediction]]:
    """The examples, whether they came as a batch, and the prediction of each."""
    job = call.service.predicting()
    examples, is_batch = _examples(asked.inputs, call.service.model.problem)
    if call.service.model.task not in WITH_RECORDS:
        require_text(examples)
    passes = max(map(len, examples), default=1) if call.service.model.task == "choose" else 1
    return examples, is_batch, await call.answers(job, "inputs", examples, passes, asked.truncate)


def require_text(examples: list[Any]) -> None:
    """A blank one has no scores, and a reply has no place to say so."""
    for index, example in enumerate(examples):
        if not "".join(example).strip():
            raise UserError(f"inputs[{index}] is blank")


def ranked(prediction: Prediction, example: Any, raw: bool = False) -> list[dict[str, Any]]:
    """Each label with its score, best first. A regression has the one label `score`."""
    scores = prediction.get("scores", {"score": prediction.get("score")})
    pairs = zip(example[1:], scores, strict=False) if "choice" in prediction else scores.items()
    if raw and "_logits" in prediction:
        pairs = zip(scores, prediction["_logits"].tolist(), strict=True)
    return [{"label": label, "score": score} for label, score in sorted(pairs, key=lambda pair: -pair[1])]


async def info(call: Call) -> dict[str, Any]:
    """TEI's fields, and then ours."""
    service, model, config = call.service, call.service.model, call.service.config
    problem = getattr(model, "problem", None)
    length = model.limits.longest_source if "translate" in service.tasks else (problem or model).length
    return {
        "model_id": service.name,
        "model_dtype": model.network.precision,
        "model_type": _model_type(service),
        "max_concurrent_requests": config.max_queue,
        "max_input_length": length,
        "max_batch_tokens": length * service.turn,
        "max_client_batch_size": config.max_inputs,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": __version__,
        "tasks": service.tasks,
        "head": problem and {"task": problem.name, "texts": list(problem.needs.counts)},
        "limits": {name: value for name, value in vars(config).items() if name.startswith("max_")},
    }


def error(status: int, message: str) -> tuple[int, Any]:
    return status, {"error": message, "error_type": ERROR_TYPES.get(status, "Validation")}


def _examples(inputs: Any, problem: Any) -> tuple[list[Any], bool]:
    """A flat list is one example if the model takes so many texts, as TEI has it. Otherwise it is a batch."""
    counts = problem.needs.counts
    if isinstance(inputs, Question):
        return [(inputs.question, inputs.context)], False
    is_flat = all(isinstance(item, str) for item in inputs)
    is_batch = not (isinstance(inputs, str) or (is_flat and len(inputs) in counts))
    examples = [as_list(item) for item in inputs] if is_batch else [as_list(inputs)]
    if problem.name == "tag":  # it reads a list as a sentence's words
        return [texts[0] if len(texts) == 1 else tuple(texts) for texts in examples], is_batch
    for index, texts in enumerate(examples):
        if len(texts) not in counts:
            wanted = " to ".join(map(str, dict.fromkeys([min(counts), max(counts)])))
            raise UserError(f"inputs[{index}] has {counted(len(texts), 'text')}, and an example needs {wanted}")
    return list(map(tuple, examples)), is_batch


def _model_type(service: Service) -> dict[str, Any]:
    model = service.model
    if "embed" in service.tasks:
        own = model.problem.metadata["pooling"] if "predict" in service.tasks else "mean"
        return {"embedding": {"pooling": service.vectors.pooling or own}}
    if "predict" not in service.tasks:
        return {service.tasks[0]: {}}
    labels = model.labels or ["score"]
    numbers = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
    return {"reranker" if model.scores_pairs else "classifier": numbers}
