// Users' text and the model's reach the page only as text nodes and attributes, never as markup.
const SHOWN_LABELS = 10;
const find = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The server

async function request(path, body) {
  const key = find("key").value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return { reply, notices: JSON.parse(response.headers.get("X-Tfm-Notices") ?? "[]") };
}

// Fields

const box = (label, rows = 3) =>
  element("label", {}, label, element("textarea", { rows, required: true, dir: "auto" }));

const menu = (label, languages) =>
  element("label", {}, label, element("select", {}, ...languages.map(({ code, name }) => new Option(name, code))));

const lines = (text) => text.split("\n").filter((line) => line.trim());

// Results

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const paragraph = (...parts) => element("p", { className: "text", dir: "auto" }, ...parts);

function bars(rows, written = percent) {
  const items = rows.map(({ label, score }) => {
    const bar = element("div", { className: "bar" });
    bar.style.setProperty("--share", percent(Math.max(0, Math.min(1, score))));
    return element("li", {}, element("bdi", {}, label), element("span", {}, written(score)), bar);
  });
  return element("ol", {}, ...items);
}

function labelBars(rows) {
  const others = rows.length - SHOWN_LABELS;
  return [bars(rows.slice(0, SHOWN_LABELS)), others > 0 ? element("small", {}, `and ${others} less likely`) : ""];
}

// The server counts code points, where a string's own indices count UTF-16 units.
function marked(text, spans) {
  const characters = Array.from(text);
  const kinds = [...new Set(spans.map((span) => span.entity_group))];
  const parts = [];
  let done = 0;
  for (const { start, end, score, entity_group: kind } of spans) {
    const mark = element("mark", { title: percent(score) }, characters.slice(start, end).join(""));
    mark.style.setProperty("--hue", 50 + 137 * kinds.indexOf(kind));
    if (kind) mark.dataset.label = kind;
    parts.push(characters.slice(done, start).join(""), mark);
    done = end;
  }
  return paragraph(...parts, characters.slice(done).join(""));
}

// Jobs. Each has its fields, the request for their values, and what to show of the reply.

function translating(languages) {
  const sources = languages.filter(({ targets }) => targets.length);
  const targets = languages.filter(({ code }) => sources[0]?.targets.includes(code));
  return {
    name: "Translate",
    fields: [box("Text", 4), ...(targets.length ? [menu("From", sources), menu("Into", targets)] : [])],
    ask: (q, source, target) => ["translate", { q, source, target, confidence: true }],
    show: (reply) => [paragraph(reply.translatedText), bars([{ label: "Confidence", score: reply.confidence }])],
  };
}

function classifying(name, count, task) {
  return {
    name,
    fields: count === 1 ? [box("Text")] : [box("First text"), box("Second text")],
    ask: (...inputs) => ["predict", { inputs }],
    show: (rows) => (task === "classify" ? labelBars(rows) : [paragraph(`${+rows[0].score.toPrecision(6)}`)]),
  };
}

const HEADS = {
  tag: {
    name: "Tag",
    fields: [box("Text", 4)],
    ask: (inputs) => ["predict", { inputs, parameters: {} }],
    show: (spans, text) => [marked(text, spans), spans.length ? "" : element("p", {}, "It found no entities.")],
  },
  qa: {
    name: "Answer",
    fields: [box("Question", 2), box("Context", 6)],
    ask: (...inputs) => ["predict", { inputs }],
    show: (span, _, context) => [
      bars([{ label: span.answer || "The context has no answer.", score: span.score }]),
      marked(context, span.answer ? [span] : []),
    ],
  },
  choose: {
    name: "Choose",
    fields: [box("Context"), box("Choices, one on each line", 4)],
    ask: (context, choices) => ["predict", { inputs: [[context, ...lines(choices)]] }],
    show: ([rows]) => labelBars(rows),
  },
  embed: {
    name: "Classify",
    fields: [box("Text"), box("Labels, one on each line", 4)],
    ask: (inputs, labels) => ["predict", { inputs, parameters: { candidate_labels: lines(labels) } }],
    show: labelBars,
  },
};

const TASKS = {
  "fill-mask": {
    name: "Fill masks",
    fields: [box("Text, with [MASK] for each word to guess")],
    ask: (inputs) => ["fill-mask", { inputs }],
    show: (reply) =>
      (Array.isArray(reply[0]) ? reply : [reply]).map((guesses) =>
        bars(guesses.map(({ token_str: label, score }) => ({ label, score }))),
      ),
  },
  rerank: {
    name: "Rank",
    fields: [box("Query", 2), box("Texts, one on each line", 6)],
    ask: (query, texts) => ["rerank", { query, texts: lines(texts), return_text: true }],
    show: (ranks) => [bars(ranks.map(({ text: label, score }) => ({ label, score })), (score) => score.toFixed(3))],
  },
  generate: {
    name: "Continue",
    fields: [box("Prompt")],
    ask: (inputs) => ["generate", { inputs, parameters: { seed: Math.floor(Math.random() * 2 ** 32) } }],
    show: (reply, prompt) => [paragraph(element("b", {}, prompt), reply.generated_text)],
  },
};

async function jobsOf({ tasks, head }) {
  if (tasks.includes("translate")) return [translating((await request("languages")).reply)];
  const jobs = Object.keys(TASKS).filter((task) => tasks.includes(task)).map((task) => TASKS[task]);
  if (!head) return jobs;
  if (head.task in HEADS) return [...jobs, HEADS[head.task]];
  const verb = head.task === "classify" ? "Classify" : "Score";
  return [...jobs, ...head.texts.map((count) => classifying(count === 1 ? verb : `${verb} a pair`, count, head.task))];
}

// The page

let job = null;
let latest = null; // only the newest question's answer is shown

function reset() {
  latest = null;
  find("problem").textContent = "";
  find("result").replaceChildren();
  find("result").ariaBusy = "false";
}

function choose(chosen) {
  job = chosen;
  find("fields").replaceChildren(...job.fields);
  find("run").textContent = job.name;
  reset();
}

function noticeOf({ field, inputs, fault }) {
  const subject = field === "texts" ? `Text ${inputs.map((index) => index + 1).join(", ")}` : "The text";
  return element("p", { className: "notice" }, `${field === "query" ? "The query" : subject} ${fault}.`);
}

async function run() {
  const values = job.fields.map((field) => field.lastChild.value);
  const asked = (latest = request(...job.ask(...values)));
  find("result").ariaBusy = "true";
  try {
    const { reply, notices } = await asked;
    if (asked !== latest) return;
    reset();
    find("result").append(...job.show(reply, ...values), ...notices.map(noticeOf));
  } catch (error) {
    if (latest && asked !== latest) return;
    reset();
    find("problem").textContent = error.message;
  }
}

async function open() {
  try {
    const { reply: info } = await request("info");
    const jobs = await jobsOf(info);
    document.title = document.querySelector("h1").textContent = info.model_id;
    const radio = (one, n) => element("input", { type: "radio", name: "job", checked: !n, onchange: () => choose(one) });
    find("jobs").replaceChildren(...jobs.map((one, n) => element("label", {}, radio(one, n), one.name)));
    find("jobs").hidden = jobs.length === 1;
    find("unlock").hidden = true;
    find("ask").hidden = false;
    choose(jobs[0]);
    job.fields[0].lastChild.focus();
  } catch (error) {
    const isLocked = error.status === 401;
    find("problem").textContent = isLocked ? find("key").value && "That is not its key." : error.message;
    if (isLocked) find("unlock").hidden = false;
    find("key").focus();
  }
}

for (const [id, act] of [["unlock", open], ["ask", run]]) {
  find(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}
find("ask").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) find("ask").requestSubmit();
};
open();
