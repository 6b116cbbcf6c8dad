// Filters, sorts and pages the grid, and opens cases. All of its state is in the address, so any view is a link.
// It builds no HTML: rows and cases come rendered, and escaped, from grid.py.
"use strict";

const $ = (id) => document.getElementById(id);
const pageSize = Number($("cases").dataset.page);
const chunks = [...document.querySelectorAll("script.chunk")].map((script) => JSON.parse(script.textContent));
const rows = chunks
  .flatMap((chunk) => chunk.rows.map((row) => [chunk, ...row]))
  .map(([chunk, id, position, gap, cost, latency, html], n) => ({ n, chunk, id, position, gap, cost, latency, html }));
const sets = Object.entries(JSON.parse($("sets").textContent)).map(([key, named]) => [key, new Map(named)]);
const collator = new Intl.Collator("en", { numeric: true });
const orders = new Map([
  ["best", (a, b) => b.n - a.n],
  ["gap", (a, b) => b.gap - a.gap],
  ["cost", (a, b) => b.cost - a.cost],
  ["latency", (a, b) => b.latency - a.latency],
  ["id", (a, b) => collator.compare(a.id, b.id)],
  ["file", (a, b) => a.position - b.position],
]);

let state = {}; // show, tag, group, q, deep, sort, page, case, trial
let matching = rows;
let drawn = null; // the filters that the table shows
let turn = 0; // a slow search or chunk must not draw over a later view
let loaded = {}; // one chunk's file at a time, so memory stays flat

function viewsOf(chunk) {
  if (chunk.views) return chunk.views;
  if (loaded.chunk === chunk) return loaded.views;
  const script = Object.assign(document.createElement("script"), { src: chunk.file, charset: "utf-8" });
  const views = new Promise((resolve, reject) => {
    script.onload = () => resolve(script.views);
    script.onerror = () => reject(new Error(`Cannot load ${chunk.file}. Keep its folder beside this page.`));
  }).finally(() => script.remove());
  document.head.append(script);
  loaded = { chunk, views };
  return views;
}

// Searching

const ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;" };
const textOf = (html) => html.replace(/<summary>.*?<\/summary>|<h4>[^<]*|<[^>]*>/gs, " ").toLowerCase();

async function search(candidates, myTurn) {
  const words = state.q.toLowerCase().replace(/[&<>"']/g, (sign) => ENTITIES[sign]).split(/\s+/);
  const matches = (text) => words.every((word) => text.includes(word));
  const found = new Set(candidates.filter((row) => matches((row.text ??= textOf(row.html)))));
  for (const [n, chunk] of state.deep || chunks.length === 1 ? chunks.entries() : []) {
    const unmatched = candidates.filter((row) => row.chunk === chunk && !found.has(row));
    if (!unmatched.length) continue;
    if (!chunk.views) $("status").textContent = `Searching part ${n + 1} of ${chunks.length}…`;
    const views = new Map((await viewsOf(chunk)).cases);
    if (myTurn !== turn) break;
    for (const row of unmatched) if (matches(textOf(views.get(row.id)))) found.add(row);
  }
  return candidates.filter((row) => found.has(row));
}

// Drawing

async function drawTable(myTurn) {
  const filters = JSON.stringify(["show", "tag", "group", "q", "deep", "sort", "page"].map((key) => state[key]));
  if (filters === drawn) return;
  let chosen = [...rows];
  for (const [key, named] of sets) {
    const members = new Set(named.get(state[key]));
    if (state[key]) chosen = chosen.filter((row) => members.has(row.n));
  }
  if (state.q) chosen = await search(chosen, myTurn);
  if (myTurn !== turn) return;
  [matching, drawn] = [orders.has(state.sort) ? chosen.sort(orders.get(state.sort)) : chosen, filters];
  const start = (currentPage() - 1) * pageSize;
  const shown = matching.slice(start, start + pageSize);
  const [from, to, all] = [start + 1, start + shown.length, matching.length].map((n) => n.toLocaleString("en"));
  $("rows").innerHTML = shown.map((row) => row.html).join("");
  $("status").textContent = shown.length ? `Cases ${from} to ${to} of ${all}` : "No case matches.";
  $("earlier").disabled = start === 0;
  $("later").disabled = start + pageSize >= matching.length;
  $("earlier").hidden = $("later").hidden = matching.length <= pageSize;
}

const currentPage = () => Math.max(1, Math.min(parseInt(state.page) || 1, Math.ceil(matching.length / pageSize)));

function drawControls() {
  for (const button of document.querySelectorAll("[data-show]")) {
    button.setAttribute("aria-pressed", button.dataset.show === (state.show ?? ""));
  }
  for (const key of ["q", "tag", "sort"]) if ($(key).value !== (state[key] ?? "")) $(key).value = state[key] ?? "";
  $("deep").checked = Boolean(state.deep);
  $("group").hidden = !state.group;
  $("group").textContent = `${state.group} ×`;
}

async function drawCase(myTurn) {
  if (!state.case) return $("viewer").close();
  const row = rows.find((row) => row.id === state.case);
  const at = matching.indexOf(row);
  $("position").textContent = at < 0 ? "" : `${at + 1} of ${matching.length.toLocaleString("en")}`;
  $("previous").disabled = at <= 0;
  $("next").disabled = at + 1 >= matching.length;
  $("copy").textContent = "Copy link";
  $("view").textContent = row ? "Loading…" : `There is no case "${state.case}" here.`;
  if (!$("viewer").open) {
    $("viewer").showModal();
    $("close").focus();
  }
  if (!row) return;
  const views = await viewsOf(row.chunk);
  if (myTurn !== turn) return;
  $("view").innerHTML = views.cases.find(([id]) => id === row.id)[1];
  for (const box of $("view").querySelectorAll("[data-shared]")) box.textContent = views.shared[box.dataset.shared];
  $("viewer").scrollTop = 0;
  const trial = [...$("view").querySelectorAll(".trial")].find((each) => each.id.endsWith(`&trial=${state.trial}`));
  if (!trial) return;
  for (const repeat of trial.parentElement.querySelectorAll(".trial")) repeat.open = repeat === trial;
  if (trial.getBoundingClientRect().top > innerHeight * 0.6) trial.scrollIntoView();
  trial.firstElementChild.focus({ preventScroll: true });
}

async function draw() {
  const myTurn = ++turn;
  drawControls();
  try {
    await drawTable(myTurn);
    if (myTurn === turn) await drawCase(myTurn);
  } catch (error) {
    [drawn, loaded] = [null, {}];
    $($("viewer").open ? "view" : "status").textContent = error.message;
  }
}

// The address

const parse = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

function go(changes, method = "pushState") {
  state = Object.fromEntries(Object.entries({ ...state, ...changes }).filter(([, value]) => value));
  const drawing = draw(); // first, since a sandboxed viewer may refuse to change the address
  history[method](null, "", `#${new URLSearchParams(state).toString() || "cases"}`);
  return drawing;
}

async function follow() {
  const isView = location.hash.includes("="); // or else it names a section
  state = isView ? parse(location.hash) : {};
  await draw();
  if (isView && !state.case) $("cases").scrollIntoView();
}

const filter = (changes, method) => go({ ...changes, page: "" }, method);

function step(by) {
  const row = matching[matching.findIndex((each) => each.id === state.case) + by];
  if (row) go({ case: row.id, trial: "" }, "replaceState");
}

function turnPage(by) {
  go({ page: currentPage() + by });
  $("cases").scrollIntoView();
}

// Wiring

$("plain").remove();
for (const control of document.querySelectorAll(".live")) control.hidden = false;
for (const tag of [...new Map(sets).get("tag").keys()].sort(collator.compare)) $("tag").add(new Option(tag, tag));
$("tag").hidden = $("tag").length === 1;
$("deep").parentElement.hidden = chunks.length <= 1;
$("copy").hidden = !navigator.clipboard;

for (const button of document.querySelectorAll("[data-show]")) button.onclick = () => filter({ show: button.dataset.show });
$("group").onclick = () => filter({ group: "" });
$("q").oninput = () => filter({ q: $("q").value }, "replaceState");
$("deep").onchange = () => filter({ deep: $("deep").checked && "1" });
$("tag").onchange = () => filter({ tag: $("tag").value });
$("sort").onchange = () => filter({ sort: $("sort").value });
$("earlier").onclick = () => turnPage(-1);
$("later").onclick = () => turnPage(1);
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("copy").onclick = () =>
  navigator.clipboard.writeText(location.href).then(() => "Copied", () => "Copy the address bar").then((words) => ($("copy").textContent = words));
$("close").onclick = () => $("viewer").close();
$("viewer").onclose = () => state.case && !$("viewer").open && go({ case: "", trial: "" });
$("viewer").addEventListener("click", (event) => {
  if (event.target === $("viewer") && event.offsetX < 0) $("viewer").close();
});

document.addEventListener("click", (event) => {
  const hash = event.target.closest("a")?.getAttribute("href") ?? "";
  if (event.ctrlKey || event.metaKey || event.shiftKey || !/^#.*=/.test(hash)) return;
  event.preventDefault();
  if (hash.startsWith("#case=")) return go({ trial: "", ...parse(hash) }); // it keeps the filters
  history.pushState(null, "", hash);
  follow();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
  if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  if (event.key === "/" && !$("viewer").open) {
    event.preventDefault();
    $("q").focus();
  }
});

addEventListener("hashchange", follow);
follow();
