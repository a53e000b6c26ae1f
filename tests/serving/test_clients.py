"""Other projects' clients get the library's answers."""

import json
import urllib.error

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from libretranslatepy import LibreTranslateAPI
from openai.types import CreateEmbeddingResponse, ErrorObject
from scipy.special import expit, softmax

import tfm
from tests.inference.test_exports import assert_alike
from tests.published import FOLDER
from tests.serving.served import serving, with_head
from tests.toy import TOPICS, assert_close
from tfm.metrics.retrieval import unit_rows

TEXTS = ["oak elm\npine", "Café 猫狗", "red\tblue", "", " ".join(TOPICS * 3)]


def exported(model, folder):
    model.export(folder, format="onnx")
    return tfm.load(folder)


def test_openais_client_gets_the_librarys_vectors_and_errors_that_it_knows(embedder):
    with serving(embedder, key="secret") as served:
        client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="secret", max_retries=0)
        for options in {}, {"encoding_format": "float"}, {"dimensions": 3}:
            reply = client.embeddings.create(model="anything", input=TEXTS, **options)
            CreateEmbeddingResponse.model_validate(reply.model_dump(), strict=True)
            expected = embedder.embed(TEXTS, dimensions=options.get("dimensions"))
            assert_close(np.array([one.embedding for one in reply.data]), expected)
        assert reply.usage.prompt_tokens == sum(map(len, embedder.tokenizer.encode_all(TEXTS)))
        with pytest.raises(openai.BadRequestError, match="token ids would be of another vocabulary") as error:
            client.embeddings.create(model="anything", input=[[1, 2]])
        assert ErrorObject.model_validate(error.value.body).type == "invalid_request_error"
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="guess").embeddings.create(model="anything", input="oak")
        with pytest.raises(openai.NotFoundError, match="this model has /v1/embeddings"):
            client.models.list()


def test_the_hubs_client_embeds_and_compares(embedder):
    with serving(embedder) as served:
        for url in served.url, f"{served.url}/embed":
            client = InferenceClient(url, token="none")
            assert_close(client.feature_extraction(TEXTS), unit_rows(embedder.embed(TEXTS)))
            assert_close(client.feature_extraction("oak", normalize=False), embedder.embed(["oak"]))
        client, ranks = InferenceClient(served.url, token="none"), embedder.rank("oak", TEXTS)
        in_order = [rank["score"] for rank in sorted(ranks, key=lambda rank: rank["index"])]
        assert client.sentence_similarity("oak", TEXTS) == pytest.approx(in_order, abs=1e-5)
        assert_alike(served.post("/rerank", query="oak", texts=TEXTS), ranks)
        client = InferenceClient(served.url, provider="hf-inference", token="none")
        assert client.health_check()
        assert client.get_endpoint_info()["model_type"] == {"embedding": {"pooling": "mean"}}
        with pytest.raises(HfHubHTTPError, match="no prompts to pick by name"):
            client.feature_extraction("oak", prompt_name="query")


def test_a_classifier_answers_as_tei_does_and_as_the_hubs_client_expects(tmp_path):
    model = exported(with_head("classify", labels=["好", "b", "c"], texts=1), tmp_path)
    texts = TEXTS[:3]
    scores = [sorted(one["scores"].items(), key=lambda pair: -pair[1]) for one in model.predict(texts)]
    expected = [[{"label": label, "score": score} for label, score in pairs] for pairs in scores]
    with serving(model) as served:
        assert_alike(served.post("/predict", inputs=texts[0]), expected[0])
        assert_alike(served.post("/predict", inputs=[[text] for text in texts]), expected)
        assert_alike(served.post("/predict", inputs=texts[:2]), expected[:2])  # it takes no pair
        raw = served.post("/predict", inputs=texts[0], raw_scores=True)
        assert softmax([one["score"] for one in raw]) == pytest.approx([score for _, score in scores[0]], abs=1e-5)
        for url in served.url, f"{served.url}/predict":
            found = InferenceClient(url, token="none").text_classification(texts[0], top_k=2)
            assert_alike([{"label": one.label, "score": one.score} for one in found], expected[0][:2])
        assert served.ask("/predict", {"inputs": ["oak", " "]})[:2] == (
            422,
            {"error": "inputs[1] is blank", "error_type": "Validation"},
        )
        reply = served.ask("/", {"inputs": "oak", "parameters": {"function_to_apply": "sigmoid"}})
        assert "lacks the parameter 'function_to_apply'" in reply.body["error"]
        assert served.ask("/embed", {"inputs": "oak"}).body["error"] == "this model has no /embed; it has /predict"


def test_a_reranker_gives_teis_sigmoid_unless_raw_scores_are_asked_for(tmp_path):
    model = exported(with_head("rerank"), tmp_path)
    ranks = model.rank("oak", TEXTS)
    with serving(model) as served:
        assert_alike(served.post("/rerank", query="oak", texts=TEXTS, raw_scores=True), ranks)
        expected = [rank | {"score": float(expit(rank["score"])), "text": TEXTS[rank["index"]]} for rank in ranks]
        assert_alike(served.post("/rerank", query="oak", texts=TEXTS, return_text=True), expected)


def test_a_tagger_and_an_answerer_give_our_records_and_the_hubs_client_its_own(tmp_path):
    tagger = exported(with_head("tag", labels=["O", "B-x", "I-x"]), tmp_path / "tag")
    records = tagger.predict(TEXTS)
    with serving(tagger) as served:
        assert_alike(served.post("/predict", inputs=TEXTS), records)
        assert_alike(served.post("/predict", inputs=TEXTS[0]), records[0])
        found = InferenceClient(served.url, token="none").token_classification(TEXTS[-1])
        assert [(one.start, one.word) for one in found] == [(x["start"], x["text"]) for x in records[-1]["entities"]]
        assert found
    answerer, pair = exported(with_head("qa"), tmp_path / "qa"), ["oak?", TEXTS[-1]]
    (record,) = answerer.predict([pair])
    with serving(answerer) as served:
        assert_alike(served.post("/predict", inputs=pair), record)
        assert InferenceClient(served.url, token="none").question_answering(*pair).answer == record["answer"]
        assert (
            served.ask("/predict", {"inputs": "oak?"}).body["error"] == "inputs[0] has 1 text, and an example needs 2"
        )


def test_an_embedder_picks_among_the_labels_of_a_request(tmp_path):
    model = exported(tfm.load(FOLDER / "sentences"), tmp_path)
    (record,) = model.predict(["the cat"], labels=["dog", "bird"], template="a {}")
    with serving(model) as served:
        client = InferenceClient(served.url, token="none")
        found = client.zero_shot_classification("the cat", ["dog", "bird"], hypothesis_template="a {}")
        assert {one.label: one.score for one in found} == pytest.approx(record["scores"], abs=1e-4)
        parameters = {"candidate_labels": ["a " * 500, "b"], "hypothesis_template": "{}" * 2000}
        assert served.ask("/", {"inputs": "a", "parameters": parameters}).status == 413


def test_in_int8_a_vector_does_not_depend_on_the_texts_beside_it(tmp_path):
    tfm.load(FOLDER / "sentences").export(tmp_path, format="onnx", quantize="int8")
    model = tfm.load(tmp_path)
    alone = np.concatenate([model.embed([text]) for text in TEXTS[:4]])
    with serving(model) as served:
        assert_close(np.array(served.post("/embed", inputs=TEXTS[:4] * 2, normalize=False))[:4], alone)


def test_libretranslates_client_gets_the_librarys_translations(translator, tmp_path):
    translator.export(tmp_path)
    model, texts = tfm.load(tmp_path), ["red cat.", "big dog.\nblue fish.", "<b>red</b> cat.", ""]
    model.limits = model.limits._replace(languages=["English", "zh"])
    with serving(model, key="secret", n_best=2) as served:
        client = LibreTranslateAPI(served.url, "secret")
        assert [client.translate(text, "en", "zh") for text in texts] == model.translate(texts)
        assert client.translate(texts[1], "auto", "zh-Hans") == "大狗。\n蓝鱼。"
        assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["zh"]}
        for other, status, message in (
            (client, 400, "does not translate into 'es'; it has zh"),
            (LibreTranslateAPI(served.url, "guess"), 403, "needs its key"),
        ):
            with pytest.raises(urllib.error.HTTPError) as error:
                other.translate("red cat.")
            assert (error.value.code, message in json.load(error.value)["error"]) == (status, True)

        ((best, second),) = model.search(texts[:1], n_best=2)
        reply = served.post("/translate", q=texts[:1], api_key="secret", alternatives=3, confidence=True)
        expected = {"translatedText": [best.text], "alternatives": [[second.text]], "confidence": [best.confidence]}
        assert_alike(reply, expected)
        reply = served.post("/translate", q="<p>red cat.</p><pre>red cat.</pre>", api_key="secret", format="html")
        assert reply == {"translatedText": "<p>红猫。</p><pre>red cat.</pre>"}
        assert served.ask("/translate", "api_key=secret&q=猫 %E7%8C%AB".encode()).body == {
            "translatedText": model.translate(["猫 猫"])[0]
        }
        assert served.ask("/translate", "api_key=secret&q=caf%E9").status == 400
        form = '--x\r\nContent-Disposition: form-data; name="q"\r\n\r\nred cat.\r\n--x--\r\n'
        headers = {"content_type": "multipart/form-data; boundary=x", "authorization": "Bearer secret"}
        assert served.ask("/translate", form, **headers).body == {"translatedText": "红猫。"}
        assert InferenceClient(served.url, token="secret").translation("red cat.").translation_text == "红猫。"
