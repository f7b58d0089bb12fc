// Draws the report from the JSON in #data. Text from the model enters the page as text nodes only, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const layers = data.layers.map((layer, index) => ({ ...layer, index }));

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const totalMs = sum(layers.map((layer) => layer.ms)) || 1;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (id, ...children) => fill(byId(id), {}, children);

const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
const duration = (ms) => (ms < 0.1 ? `${rounded(ms * 1000)} µs` : `${rounded(ms)} ms`);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${rounded(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

// The types that take the most time get a colour each, and the rest share grey.
const palette = ["#e08a2e", "#3d7fd9", "#2fa37c", "#9466d4", "#d9587a", "#27a5bd", "#a3a02f"];
const types = [...Map.groupBy(layers, (layer) => layer.type)]
  .map(([name, members]) => ({ name, count: members.length, ms: sum(members.map((layer) => layer.ms)) }))
  .sort((a, b) => b.ms - a.ms);
const colour = (type) => palette[types.findIndex(({ name }) => name === type)] ?? "#98a1af";
const dot = (type) => html("span", { class: "dot", style: `background: ${colour(type)}` });
const linkTo = (layer) => ({ href: `#layer-${layer.index}` });
const cut = (tag, text, classes = "") => html(tag, { class: `cut ${classes}`, title: text }, text);

function meter(share, paint) {
  const bar = html("span", { style: `width: ${100 * Math.min(share, 1)}%; background: ${paint}` });
  return [percent(share), html("span", { class: "meter" }, bar)];
}

function layerBox(layer, box, tip) {
  return svg("a", linkTo(layer), svg("rect", { ...box, fill: colour(layer.type) }, svg("title", {}, tip)));
}

function drawHeader() {
  document.title = `${data.title} · Ingot report`;
  show("title", data.title);
  show("subtitle", [data.device, ...data.inputs].join(" · "));
  show("command", data.command);
  const figures = [
    ["Median compute time", duration(data.latency.median)],
    ["99th percentile", duration(data.latency.p99)],
    ["Inferences a second", rounded(data.throughput)],
    [`Layers, from ${new Set(layers.flatMap((layer) => layer.sources)).size} nodes`, String(layers.length)],
    ["Weights", size(data.weightBytes)],
    ["Activations", size(data.activationBytes)],
  ];
  show("figures", figures.map(([label, value]) => html("div", {}, html("small", {}, label), html("b", {}, value))));
}

function drawStrip() {
  const width = 1000;
  let x = 0;
  const boxes = layers.map((layer) => {
    const length = (width * layer.ms) / totalMs;
    const box = { x, width: length - Math.min(0.8, length / 5), height: 1 };
    x += length;
    return layerBox(layer, box, `${layer.name}: ${duration(layer.ms)}`);
  });
  show("strip", svg("svg", { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none" }, boxes));
  show("legend", types.map(({ name, count, ms }) =>
    html("span", {}, dot(name), `${name} `, html("span", { class: "muted" }, `×${count} · ${percent(ms / totalMs)}`))));
}

function drawFindings() {
  const link = (index) => html("a", { ...linkTo(layers[index]), class: "cut" }, layers[index].name);
  const items = data.findings.map(({ title, text, layers: named }) =>
    html("li", {}, html("b", {}, title), html("p", { class: "muted" }, text), html("small", {}, named.map(link))));
  show("findings", items.length ? items : html("li", { class: "muted" }, "Nothing stands out."));
}

function drawLatency() {
  const { low, high, counts, median, p99 } = data.latency;
  const [width, top, base] = [460, 38, 170];
  const step = width / counts.length;
  const bars = counts.map((count, i) => {
    const height = count ? Math.max(1, ((base - top) * count) / largest(counts)) : 0;
    return svg("rect", { x: i * step, y: base - height, width: step - 1.5, height, fill: palette[1] },
      svg("title", {}, `${count} from ${duration(low + ((high - low) * i) / counts.length)}`));
  });
  const mark = (label, ms, y) => {
    const x = Math.min(1, (ms - low) / (high - low || 1)) * (width - 2) + 1;
    const onLeft = x > width / 2;
    return [svg("line", { class: "mark", x1: x, x2: x, y1: y - 10, y2: base }),
      svg("text", { x: x + (onLeft ? -5 : 5), y, "text-anchor": onLeft ? "end" : "start" }, label)];
  };
  show("latency-note", `compute time of ${sum(counts).toLocaleString("en")} inferences`);
  show("latency", svg("svg", { class: "chart", viewBox: `0 0 ${width} ${base + 20}` },
    bars, svg("line", { x2: width, y1: base, y2: base }), mark("median", median, 12), mark("99%", p99, 30),
    svg("text", { y: base + 17 }, duration(low)),
    svg("text", { x: width, y: base + 17, "text-anchor": "end" }, `${duration(high)} or more`)));
}

function change(layer) {
  if (layer.baselineMs === undefined) return html("span", { class: "muted" }, "new");
  const ratio = layer.ms / layer.baselineMs - 1;
  return html("span", { class: layer.verdict }, (ratio < 0 ? "−" : "+") + percent(Math.abs(ratio)));
}

function drawTable() {
  const plain = (content) => (layer) => html("td", {}, content(layer));
  const number = (content) => (layer) => html("td", { class: "number" }, content(layer));
  const columns = [
    ["Layer", "", (layer) => html("td", { class: "cut", title: layer.name }, html("a", linkTo(layer), layer.name))],
    ["Type", "", plain((layer) => [dot(layer.type), layer.type])],
    ["Precision", "", plain((layer) => layer.precision)],
    ["Shapes", "", (layer) => cut("td", layer.shapes, "muted")],
    ["Tactic", "", (layer) => cut("td", layer.tactic, "muted")],
    ["Time", "number", number((layer) => duration(layer.ms))],
    ...(data.hasBaseline ? [["Change", "number", number(change)]] : []),
    ["Share", "number", number((layer) => meter(layer.ms / totalMs, colour(layer.type)))],
    ["Of roofline", "number", number((layer) => meter(layer.roofline, "var(--muted)"))],
  ];
  const byTime = layers.toSorted((a, b) => b.ms - a.ms);
  let limit = 12;
  const draw = () => {
    const query = byId("filter").value.toLowerCase();
    const chosen = byTime.filter((layer) =>
      [layer.name, layer.type, layer.precision, ...layer.sources].some((text) => text.toLowerCase().includes(query)));
    byId("layers").replaceChildren();
    show("layers", html("tr", {}, columns.map(([title, classes]) => html("th", { class: classes }, title))),
      chosen.slice(0, limit).map((layer) => html("tr", {}, columns.map(([, , cell]) => cell(layer)))));
    byId("more").hidden = chosen.length <= limit;
    byId("more").textContent = `Show all ${chosen.length}`;
  };
  byId("filter").addEventListener("input", draw);
  byId("more").addEventListener("click", () => {
    limit = Infinity;
    draw();
  });
  show("layers-note", data.rooflineNote);
  draw();
}

function drawMemory() {
  if (!data.arena.length) return show("memory", html("p", { class: "muted" }, "No tensor lives in the arena."));
  const [left, width, top, height] = [70, 1220, 8, 190];
  const extent = largest(data.arena.map((block) => block.offset + block.bytes)) || 1;
  const x = (step) => left + ((width - left) * step) / layers.length;
  const y = (offset) => top + height * (1 - offset / extent);
  const grid = [0, 0.5, 1].map((part) => part * extent).flatMap((offset) => [
    svg("line", { x1: left, x2: width, y1: y(offset), y2: y(offset) }),
    svg("text", { x: left - 8, y: y(offset) + 4, "text-anchor": "end" }, size(offset))]);
  const inset = (length) => Math.max(0.3, length - Math.min(1, length / 5));
  const blocks = data.arena.map(({ first, last, offset, bytes }) => layerBox(layers[first],
    { x: x(first), width: inset(x(last + 1) - x(first)), y: y(offset + bytes), height: inset(y(0) - y(bytes)) },
    `${size(bytes)}, written by ${layers[first].name}`));
  const axis = top + height + 18;
  return show("memory", svg("svg", { class: "chart", viewBox: `0 0 ${width} ${axis + 4}` }, grid, blocks,
    svg("text", { x: left, y: axis }, "first layer"),
    svg("text", { x: width, y: axis, "text-anchor": "end" }, "last layer")));
}

// Layers stand in a column, in running order. A result that skips layers takes the first side track that is free
// from its producer to its last reader.
function assignTracks() {
  const lastReader = new Map();
  for (const layer of layers) for (const producer of layer.producers) lastReader.set(producer, layer.index);
  const busyUntil = [];
  return layers.map(({ index }) => {
    if (!(lastReader.get(index) > index + 1)) return 0;
    const free = busyUntil.findIndex((until) => until <= index);
    const track = free < 0 ? busyUntil.length : free;
    busyUntil[track] = lastReader.get(index);
    return track + 1;
  });
}

function drawGraph() {
  const row = parseFloat(getComputedStyle(document.body).getPropertyValue("--row"));
  const tracks = assignTracks();
  const gap = Math.min(14, 200 / largest(tracks));
  const spine = 12 + gap * largest(tracks);
  const y = (index) => (index + 0.5) * row;
  const edge = (from, to) => {
    if (to === from + 1) return `M${spine} ${y(from)}V${y(to)}`;
    const x = spine - gap * tracks[from];
    return `M${spine} ${y(from)}Q${x} ${y(from)} ${x} ${y(from + 0.5)}V${y(to - 0.5)}Q${x} ${y(to)} ${spine} ${y(to)}`;
  };
  const edges = layers.flatMap((layer) => layer.producers.map((producer) => edge(producer, layer.index)));
  const slowest = largest(layers.map((layer) => layer.ms)) || 1;
  const nodes = layers.map((layer) => svg("circle",
    { cx: spine, cy: y(layer.index), r: 3.5 + 5.5 * Math.sqrt(layer.ms / slowest), fill: colour(layer.type) }));
  const rows = layers.map((layer) =>
    html("div", { id: `layer-${layer.index}`, class: "step", style: `margin-left: ${spine + 16}px` },
      html("span", { class: "cut" }, html("b", {}, layer.type), ` ${layer.precision} · ${layer.shapes}`),
      html("span", { class: "number" }, duration(layer.ms)),
      cut("small", layer.sources.join("  ·  ") || layer.name), cut("small", layer.tactic, "number")));
  show("graph", svg("svg", { width: spine + 12, height: layers.length * row },
    svg("path", { d: edges.join("") }), nodes), rows);
}

drawHeader();
drawStrip();
drawFindings();
drawLatency();
drawTable();
drawMemory();
drawGraph();
