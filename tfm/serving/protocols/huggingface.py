"""Hugging Face's inference API, as `InferenceClient` speaks it: `inputs`, and the task's `parameters`."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field

from tfm.data.tokenizers.pipeline import MASK
from tfm.errors import UserError
from tfm.runtime.console import quoted
from tfm.serving.call import Call, Fields, Rejection, Strings, Texts, as_list, parsed
from tfm.serving.protocols import tei
from tfm.serving.service import MOST_GUESSES, Prompt

MOST_MASKS, MOST_FILLED_CHARACTERS = 64, 2**24  # in a text, and in a reply


class TextRequest(Fields):
    inputs: Texts
    truncate: bool | None = None
    stream: Literal[False] | None = None


class Sentences(Fields):
    source_sentence: str
    sentences: Annotated[Strings, Field(description="a list of texts")]


class Parameters(Fields):
    """Any other that is set is refused, since an answer without it might be wrong."""

    model_config = ConfigDict(extra="allow")


class Classifying(Parameters):
    top_k: Annotated[int, Field(ge=1)] | None = None


class ZeroShot(Parameters):
    candidate_labels: Annotated[Strings, Field(description="a list of names")]
    hypothesis_template: str | None = None


class Filling(Parameters):
    top_k: Annotated[int, Field(ge=1, le=MOST_GUESSES)] = 5


class Translating(Parameters):
    src_lang: str | None = None
    tgt_lang: str | None = None


class Sampling(Parameters):
    max_new_tokens: Annotated[int, Field(ge=1)] | None = None
    do_sample: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    return_full_text: bool | None = None


P = TypeVar("P", bound=Parameters)


async def infer(call: Call) -> Any:
    """The client posts every task to one address, so the model and the request's fields say which it is."""
    body, tasks = await call.json(), call.service.tasks
    if "translate" in tasks:
        return await _translate(call)
    if "generate" in tasks:
        return await _generated(call)
    if "rerank" in tasks and isinstance(body.get("inputs"), dict):
        asked = parsed(Sentences, body["inputs"])
        return await tei.relevance(call, asked.source_sentence, asked.sentences)
    if "fill-mask" in tasks and "parameters" in body:
        return await fill_mask(call)
    if "embed" in tasks and not ("predict" in tasks and body.get("parameters")):
        await _parameters(call, Parameters)
        return await tei.embed(call)
    return await _predict(call)


async def predict(call: Call) -> Any:
    """This client always sends `parameters`, and TEI's never do."""
    return await (_predict(call) if "parameters" in await call.json() else tei.predict(call))


async def fill_mask(call: Call) -> Any:
    """The guesses of a text's one mask, or else a list for each mask."""
    asked, parameters = parsed(TextRequest, await call.json()), await _parameters(call, Filling)
    model, texts = call.service.model, as_list(asked.inputs)
    tei.require_text(texts)
    masks = max((model.with_usual_masks(text).count(MASK) for text in texts), default=0)
    if masks > MOST_MASKS:
        raise Rejection(413, f"a text has {masks:,} masks, and {MOST_MASKS} are the most")
    if (size := parameters.top_k * masks * sum(map(len, texts))) > MOST_FILLED_CHARACTERS:
        raise Rejection(413, f"each guess repeats its text, which makes {size:,} characters; ask for fewer")
    found = await call.answers(call.service.filling(), "inputs", texts, passes=max(1, masks))
    replies = []
    for text, of_masks in zip(texts, found, strict=True):
        lists = [_guesses(model, text, mask, one, parameters.top_k) for mask, one in enumerate(of_masks)]
        replies.append(lists[0] if len(lists) == 1 else lists)
    return replies[0] if isinstance(asked.inputs, str) else replies


async def generate(call: Call) -> Any:
    replies = await _generated(call)
    return replies[0] if isinstance((await call.json())["inputs"], str) else replies


def generation_error(status: int, message: str) -> tuple[int, Any]:
    """Text Generation Inference spells TEI's kinds in lower case."""
    _, body = tei.error(status, message)
    return status, body | {"error_type": body["error_type"].lower()}


async def _generated(call: Call) -> list[dict[str, str]]:
    texts, given = as_list(parsed(TextRequest, await call.json()).inputs), await _parameters(call, Sampling)
    is_greedy = given.do_sample is False and (given.temperature, given.top_k, given.top_p) == (None, None, None)
    job = call.service.generating(
        temperature=0 if is_greedy else given.temperature,
        top_k=given.top_k,
        top_p=given.top_p,
        max_tokens=given.max_new_tokens,
        seed=given.seed,
    )
    found = await call.answers(job, "inputs", [Prompt(text, number) for number, text in enumerate(texts)])
    starts = texts if given.return_full_text else [""] * len(texts)
    return [{"generated_text": start + text} for start, text in zip(starts, found, strict=True)]


async def _translate(call: Call) -> list[dict[str, str]]:
    asked, parameters = parsed(TextRequest, await call.json()), await _parameters(call, Translating)
    direction = call.service.directions.between(parameters.src_lang, parameters.tgt_lang)
    found = await call.answers(call.service.translating(direction), "inputs", as_list(asked.inputs))
    return [{"translation_text": translations[0].text} for translations in found]


async def _predict(call: Call) -> Any:
    body, task = await call.json(), call.service.model.task
    if isinstance(body.get("parameters"), dict) and "candidate_labels" in body["parameters"]:
        return await _pick_among_labels(call)
    parameters = await _parameters(call, Parameters if task in tei.WITH_RECORDS else Classifying)
    examples, is_batch, found = await tei.predictions(call, parsed(tei.PredictRequest, body))
    if isinstance(parameters, Classifying):
        return [tei.ranked(one, example)[: parameters.top_k] for one, example in zip(found, examples, strict=True)]
    replies = [_spans(one) if task == "tag" else one for one in found]
    return replies if is_batch else replies[0]


async def _pick_among_labels(call: Call) -> Any:
    asked, parameters = parsed(TextRequest, await call.json()), await _parameters(call, ZeroShot)
    texts, labels = as_list(asked.inputs), parameters.candidate_labels
    tei.require_text(texts)
    job = call.service.predicting(labels, parameters.hypothesis_template)
    template, most = parameters.hypothesis_template or "{}", call.service.config.max_characters
    if (size := len(labels) * len(template) + template.count("{}") * sum(map(len, labels))) > most:
        raise Rejection(413, f"the labels in their template make {size:,} characters, and {most:,} are the most")
    found = await call.answers(job, "inputs", texts, max(1, len(labels)), asked.truncate)
    replies = [tei.ranked(one, ()) for one in found]
    return replies[0] if isinstance(asked.inputs, str) else replies


def _guesses(model: Any, text: str, mask: int, found: Any, top_k: int) -> list[dict[str, Any]]:
    ids, scores = found.ids[:top_k], found.scores[:top_k]
    return [
        {"score": score, "token": id, "token_str": word, "sequence": model.filled(text, {mask: word})}
        for id, score, word in zip(ids, scores, model.tokenizer.words_of(ids), strict=True)
    ]


def _spans(prediction: dict[str, Any]) -> list[dict[str, Any]]:
    """A tagger's entities, or else each of its words."""
    return [
        {"entity_group": x["label"], "score": x["score"], "word": x["text"], "start": x["start"], "end": x["end"]}
        for x in prediction.get("_spans", ())
    ]


async def _parameters(call: Call, kind: type[P]) -> P:
    given = (await call.json()).get("parameters") or {}
    if not isinstance(given, dict):
        raise UserError("parameters must be a JSON object")
    parameters = parsed(kind, given)
    if others := [name for name, value in (parameters.model_extra or {}).items() if value]:
        known = ", ".join(kind.model_fields) or "none"
        raise UserError(f"this server lacks the parameter {quoted(others[0])}; for this task it has {known}")
    return parameters
