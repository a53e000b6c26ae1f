// A custom element with a shadow root: it needs no ids, and no style leaks in or out, however many share a page.
(() => {
  if (customElements.get("tfm-attention")) return;

  const ROW = 22, BAND = 18, STROKE = 2; // pixels: a token's height, the part of it that its lines share, and a line
  const MOST_NAMED = 3; // tokens that a summary lists
  const THUMBNAIL = 32; // the most pixels on a side of a map in the overview
  const FAINTEST = 0.01, MOST_LINES = 2000; // with no token chosen; a browser takes seconds to paint many more

  const FLOAT16 = Float32Array.from({ length: 65536 }, (_, bits) => {
    const exponent = (bits >> 10) & 31, fraction = (bits & 1023) / 1024;
    return (bits >> 15 ? -1 : 1) * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - 15);
  });

  const range = (count) => Array.from({ length: count }, (_, index) => index);
  const colour = (head, heads) => `oklch(0.65 0.17 ${255 + (360 * head) / heads})`;

  // Strings become text nodes, so a token is never parsed as HTML.
  function make(tag, properties = {}, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  // Each token is isolated, or one that runs right to left would take the words and numbers around it along.
  const quoted = (token) => make("span", {}, "“", make("bdi", {}, token), "”");

  // The parts of the summary of a token. It and each of the `others` has a text and a position.
  function summary(layer, heads, token, asks, others, isPinned) {
    const whose = heads.length > 1 ? `mean of ${heads.length} heads` : `head ${heads[0]}`;
    const listed = others.flatMap(({ text, index, mean }, n) => [n ? ", " : "", quoted(text), ` (token ${index}) ${mean.toFixed(3)}`]);
    return [
      `Layer ${layer}, ${whose}, token ${token.index}: `,
      quoted(token.text),
      asks ? " looks most at " : " is looked at most by ",
      ...(others.length ? listed : ["no token"]),
      isPinned ? ". Esc, or a click on the lines, shows all." : ".",
    ];
  }

  function fromBase64(text) {
    if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text); // much faster, but only in browsers since 2025
    const characters = atob(text);
    return new Uint8Array(characters.length).map((_, i) => characters.charCodeAt(i));
  }

  // Gives the view `maps[layer][head][query * keys + key]`.
  function unpack(view) {
    const bits = new Uint16Array(fromBase64(view.weights).buffer), size = view.queries.length * view.keys.length;
    const all = new Float32Array(bits.length);
    for (let i = 0; i < all.length; i++) all[i] = FLOAT16[bits[i]];
    const map = (number) => all.subarray(number * size, (number + 1) * size);
    const maps = range(view.layers).map((layer) => range(view.heads).map((head) => map(layer * view.heads + head)));
    return { ...view, maps };
  }

  // A group of buttons is one stop for Tab, and the arrow keys move within it.
  function walkWithArrows(buttons, columns, moved = () => {}) {
    const steps = { ArrowUp: -columns, ArrowDown: columns, ArrowLeft: -1, ArrowRight: 1 };
    buttons.forEach((button, index) => {
      button.tabIndex = index ? -1 : 0;
      button.addEventListener("focus", () => buttons.forEach((other) => (other.tabIndex = other === button ? 0 : -1)));
      button.addEventListener("keydown", (event) => {
        if (event.key in steps) event.preventDefault();
        const next = index + steps[event.key];
        if (!buttons[next]) return;
        buttons[next].focus();
        moved(next);
      });
    });
  }

  // A pixel takes the largest of the weights that it covers: their mean would fade a long text's diagonal to nothing.
  function thumbnail(map, keys, fill) {
    const queries = map.length / keys, width = Math.min(keys, THUMBNAIL), height = Math.min(queries, THUMBNAIL);
    const pooled = new Float32Array(width * height), columns = range(keys).map((key) => Math.floor((key * width) / keys));
    for (let query = 0, at = 0; query < queries; query++) {
      const row = width * Math.floor((query * height) / queries);
      for (let key = 0; key < keys; key++, at++) if (map[at] > pooled[row + columns[key]]) pooled[row + columns[key]] = map[at];
    }
    const canvas = make("canvas", { width, height }), image = new ImageData(width, height);
    const context = canvas.getContext("2d", { willReadFrequently: true }), largest = Math.max(...pooled), pixels = image.data;
    pooled.forEach((weight, at) => (pixels[4 * at + 3] = (255 * weight) / largest));
    context.putImageData(image, 0, 0);
    Object.assign(context, { globalCompositeOperation: "source-in", fillStyle: fill }).fillRect(0, 0, width, height);
    return canvas;
  }

  class AttentionView extends HTMLElement {
    clearOnEscape = (event) => event.key === "Escape" && this.pin(null);

    disconnectedCallback() {
      document.removeEventListener("keydown", this.clearOnEscape);
    }

    connectedCallback() {
      document.addEventListener("keydown", this.clearOnEscape); // after a click on blank space, no view has the focus
      if (this.shadowRoot) return;
      this.attachShadow({ mode: "open" }).innerHTML = this.dataset.markup;
      this.addEventListener("keydown", (event) => {
        this.clearOnEscape(event);
        event.stopPropagation();
      });
      this.find(".lines").addEventListener("click", () => this.pin(null));
      this.find(".diagram").addEventListener("mouseleave", () => this.choose(this.pinned));
      const views = JSON.parse(this.dataset.views).map(unpack);
      const kinds = views.map((view) => view.kind);
      if (views.length > 1) this.addInputs("kinds", "Kind", "radio", kinds, (n) => this.show(views[n]))[0].checked = true;
      this.show(views[0]);
    }

    find(selector) {
      return this.shadowRoot.querySelector(selector);
    }

    addInputs(name, title, type, labels, changed) {
      const inputs = labels.map((_, n) => make("input", { type, name, onchange: () => changed(n) }));
      const labelled = inputs.map((input, n) => make("label", {}, input, labels[n]));
      this.find(`.${name}`).replaceChildren(make("b", {}, title), ...labelled);
      return inputs;
    }

    // Another kind keeps the layer and the heads, and the pinned token if its side has the same tokens.
    show(view) {
      const layer = this.view ? Math.min(this.layer, view.layers - 1) : 0;
      const off = this.view ? this.heads.map((input) => !input.checked) : [];
      const side = this.pinned?.side;
      const pinned = side && JSON.stringify(this.view[side]) === JSON.stringify(view[side]) ? this.pinned : null;
      Object.assign(this, { view, pinned, chosen: pinned });
      this.colours = range(view.heads).map((head) => colour(head, view.heads));
      this.style.setProperty("--heads", view.heads);
      this.style.setProperty("--row", `${ROW}px`);
      this.shadowRoot.querySelectorAll(".side").forEach((side, n) => (side.textContent = view.sides[n]));
      this.find(".lines").setAttribute("height", ROW * Math.max(view.queries.length, view.keys.length));
      const widest = { text: "", index: Math.max(view.queries.length, view.keys.length), mean: 0 };
      // The first script on a page serves all of its views, and one that a notebook has stored may have no room.
      this.find(".room")?.replaceChildren(...summary(view.layers, range(view.heads), widest, false, Array(MOST_NAMED).fill(widest), true));
      this.addControls();
      this.tokens = { queries: this.addTokens("queries"), keys: this.addTokens("keys") };
      this.addOverview();
      this.select(layer, (head) => !off[head]);
    }

    addControls() {
      this.layers = this.addInputs("layers", "Layer", "radio", range(this.view.layers), () => this.draw());
      this.heads = this.addInputs("heads", "Heads", "checkbox", range(this.view.heads), () => this.draw());
      this.heads.forEach((input, head) => input.parentNode.style.setProperty("--colour", this.colours[head]));
      const setAll = (text, on) => make("button", { onclick: () => this.select(this.layer, () => on) }, text);
      this.find(".heads").append(setAll("all", true), setAll("none", false));
    }

    // Tab passes both sides on its way to the overview, so the focus alone chooses no token.
    addTokens(side) {
      const tokens = this.view[side].map((_, index) => ({ side, index }));
      const buttons = tokens.map((token) => {
        const parts = ["token", "strip", "number"].map((className) => make("span", { className }));
        Object.assign(parts[0], { dir: "auto", textContent: this.view[side][token.index] });
        const onmouseover = (event) => this.point(token, event.target.closest(".strip, .number"));
        const button = make("button", { onmouseover, onclick: () => this.pin(token) }, ...parts);
        button.dataset.position = token.index;
        return button;
      });
      this.find(`.${side}`).replaceChildren(...buttons);
      walkWithArrows(buttons, 1, (index) => this.pin(tokens[index]));
      return buttons;
    }

    // The numbers beside a token belong to a token of the other side, which stays chosen while they are read.
    point(token, atNumber) {
      const owner = atNumber && [this.pinned, this.chosen].find((other) => other && other.side !== token.side);
      if ((owner || token) !== this.chosen) this.choose(owner || token);
    }

    addOverview() {
      const { maps, keys, heads } = this.view;
      this.thumbnails = maps.map((row, layer) =>
        row.map((map, head) => {
          const name = `layer ${layer}, head ${head}`, onclick = () => this.select(layer, (other) => other === head);
          return make("button", { title: name, ariaLabel: name, onclick }, thumbnail(map, keys.length, this.colours[head]));
        }),
      );
      const top = ["", ...range(heads)].map((head) => make("span", {}, head));
      const rows = this.thumbnails.flatMap((row, layer) => [make("span", {}, layer), ...row]);
      this.find(".overview").replaceChildren(...top, ...rows);
      walkWithArrows(this.thumbnails.flat(), heads);
    }

    get layer() {
      return this.layers.findIndex((input) => input.checked);
    }

    select(layer, isOn) {
      this.layers[layer].checked = true;
      this.heads.forEach((input, head) => (input.checked = isOn(head)));
      this.draw();
    }

    // The pinned token is the chosen one whenever the pointer is on no other.
    pin(token) {
      this.pinned = token;
      this.choose(token);
    }

    choose(token) {
      this.chosen = token;
      this.draw();
    }

    draw() {
      const layer = this.layer, heads = range(this.view.heads).filter((head) => this.heads[head].checked);
      const maps = this.view.maps[layer];
      this.thumbnails.forEach((row, number) =>
        row.forEach((button, head) => button.classList.toggle("chosen", number === layer && heads.includes(head))),
      );
      for (const button of [...this.tokens.queries, ...this.tokens.keys]) {
        button.classList.remove("chosen");
        button.querySelector(".strip").replaceChildren();
        button.querySelector(".number").replaceChildren();
      }
      this.find(".lines").replaceChildren();
      this.span = this.find(".lines").clientWidth;
      let parts = ["No head is on."];
      if (heads.length) parts = this.chosen ? this.drawToken(maps, heads) : this.drawAll(maps, heads);
      this.find(".status").replaceChildren(...parts);
    }

    drawAll(maps, heads) {
      const visible = [], keys = this.view.keys.length;
      for (const head of heads) for (const weight of maps[head]) if (weight > FAINTEST) visible.push(weight);
      const least = visible.length > MOST_LINES ? Float32Array.from(visible).sort().at(-MOST_LINES - 1) : FAINTEST;
      for (const head of heads) {
        maps[head].forEach((weight, at) => weight > least && this.addLine(heads, head, Math.floor(at / keys), at % keys, weight));
      }
      return [`Layer ${this.layer}: lines show the weights above ${least.toFixed(3)}. Point at a token, or press Enter on it, for all of its own.`];
    }

    drawToken(maps, heads) {
      const { side, index } = this.chosen, asks = side === "queries", opposite = asks ? "keys" : "queries";
      this.tokens[side][index].classList.add("chosen");
      const means = this.tokens[opposite].map((button, other) => {
        const [query, key] = asks ? [index, other] : [other, index];
        let mean = 0;
        for (const head of heads) {
          const weight = maps[head][query * this.view.keys.length + key];
          if (weight > 0) this.addLine(heads, head, query, key, weight);
          const cell = button.querySelector(".strip").appendChild(make("i"));
          Object.assign(cell.style, { background: this.colours[head], opacity: weight });
          mean += weight / heads.length;
        }
        button.querySelector(".number").append(mean.toFixed(3));
        return { text: this.view[opposite][other], index: other, mean };
      });
      const seen = means.filter(({ mean }) => mean >= 0.0005).sort((a, b) => b.mean - a.mean);
      const token = { text: this.view[side][index], index };
      return summary(this.layer, heads, token, asks, seen.slice(0, MOST_NAMED), Boolean(this.pinned));
    }

    // The heads' lines run side by side, so that none hides another. Steep ones lie closer, and are thinner.
    addLine(heads, head, query, key, weight) {
      const gap = Math.min(STROKE, BAND / heads.length), shift = gap * (heads.indexOf(head) - (heads.length - 1) / 2);
      const cosine = Math.cos(Math.atan2(ROW * (key - query), this.span));
      const width = heads.length > 1 ? Math.max(0.5, gap * cosine) : STROKE;
      const line = document.createElementNS("http://www.w3.org/2000/svg", "line");
      const ends = { x1: 0, y1: ROW * (query + 0.5) + shift, x2: "100%", y2: ROW * (key + 0.5) + shift };
      const attributes = { ...ends, stroke: this.colours[head], "stroke-opacity": weight, "stroke-width": width };
      for (const name in attributes) line.setAttribute(name, attributes[name]);
      (this.lines ??= this.find(".lines")).append(line);
    }
  }

  customElements.define("tfm-attention", AttentionView);
})();
