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
const FILTERS = ["show", "tag", "group", "q"];

let state = {}; // show, tag, group, q, deep, sort, page, case, trial
let matching = rows;
let terms = []; // of the search
let hits = new Map(); // for each row that the search found, where it found each term
let chosenBy = null; // the filters that gave `matching`
let drawnPage = null;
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

// Searching. It reads the text of cases and answers, and never the page's own words: see transcript.py.

const DATA = ".text:not(.empty), :is(p, span, code, blockquote):not([class])";
// The same in HTML that is not parsed, which is many times quicker: a heading, a shared text, or a piece of data.
const PIECES =
  /<(?:h4|summary)>([^<]*)|<ul class='(grades)'>|<div class='text' data-shared='(\d+)'|<(?:div class='text(?! empty)[^>]*|p|span|code|blockquote)>([^<]*(?:<\/?bdi[^>]*>[^<]*)*)/g;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };
const OUTCOMES = /^(crashed|errored|grader errored|truncated|not run)$/i;
const AROUND = 45; // characters on each side of a match
const MOST_MARKS = 300;

const plain = (html) => html.replace(/<[^>]*>|&(?:amp|lt|gt|#34|#39);/g, (found) => ENTITIES[found] ?? "");

function termsOf(query) {
  const phrases = [...query.matchAll(/["“”]([^"“”]*)["“”]?|\S+/g)].map(([word, phrase]) => (phrase ?? word).trim());
  return phrases.filter(Boolean).map((text) => ({
    pattern: new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+"), "iu"),
    clue: new RegExp(text.match(/[\w-]*/g).sort((a, b) => b.length - a.length)[0], "i"), // escaping leaves it alone
    outcome: OUTCOMES.test(text) && new RegExp(`title='[^']*${text}'`, "i"),
  }));
}

function piecesOf(html, prompts) {
  const pieces = [];
  let place = "";
  for (const [, heading, grades, prompt, text] of html.matchAll(PIECES)) {
    if (text ?? prompt) pieces.push({ place, text: prompt ? prompts[prompt] : plain(text) });
    else if (text === undefined) place = grades ? "Grader" : plain(heading).trim();
  }
  return pieces;
}

// For each term, the text around its first match; or null if a term is missing. `html` is the row or the whole case.
function locate(row, html, prompts = []) {
  const found = [];
  let pieces;
  for (const term of terms) {
    if (term.outcome && term.outcome.test(row.html)) continue;
    if (!prompts.some(Boolean) && !term.clue.test(html)) return null;
    pieces ??= [{ place: "", text: row.id }, ...piecesOf(html, prompts)];
    const piece = pieces.find(({ text }) => term.pattern.test(text));
    if (!piece) return null;
    found.push({ term, place: piece.place, text: html === row.html ? "" : excerpt(piece.text, term) });
  }
  return found;
}

function excerpt(text, term) {
  const match = term.pattern.exec(text);
  const [start, end] = [Math.max(0, match.index - AROUND), match.index + match[0].length + AROUND];
  const copy = [...text.slice(start, end)].join(""); // a slice would keep the whole transcript in memory
  return `${start ? "…" : ""}${copy}${end < text.length ? "…" : ""}`;
}

// A long system prompt that most cases share would make its every word match them all.
function ownPrompts({ shared, cases }) {
  const uses = shared.map(() => 0);
  for (const [, html] of cases) for (const use of new Set(html.match(/(?<=data-shared=')\d+(?=' data-prompt)/g))) uses[use]++;
  return shared.map((prompt, n) => (uses[n] > Math.max(1, cases.length / 2) ? "" : prompt));
}

const readsTranscripts = () => Boolean(state.deep) || chunks.length === 1;

async function search(candidates, myTurn) {
  const found = new Map();
  const keep = (row, places) => places && found.set(row, places);
  if (!readsTranscripts()) for (const row of candidates) keep(row, locate(row, row.html));
  for (const [n, chunk] of readsTranscripts() ? chunks.entries() : []) {
    const inside = candidates.filter((row) => row.chunk === chunk);
    if (!inside.length) continue;
    if (!chunk.views) {
      $("rows").replaceChildren();
      $("status").textContent = `Searching part ${n + 1} of ${chunks.length}, ${found.size} found so far…`;
    }
    const views = await viewsOf(chunk);
    if (myTurn !== turn) break;
    const [cases, prompts] = [new Map(views.cases), ownPrompts(views)];
    for (const row of inside) keep(row, locate(row, cases.get(row.id), prompts));
  }
  return found;
}

// Wraps the matches in <mark>, and returns those.
function highlight(elements) {
  const marks = [];
  const any = new RegExp(terms.map((term) => term.pattern.source).join("|"), "iu");
  for (const element of terms.length ? elements : []) {
    const parents = [element, ...element.querySelectorAll("bdi")];
    for (let node of parents.flatMap((parent) => [...parent.childNodes]).filter((child) => child instanceof Text)) {
      for (let match; marks.length < MOST_MARKS && (match = any.exec(node.data)); ) {
        const [word, mark] = [node.splitText(match.index), document.createElement("mark")];
        node = word.splitText(match[0].length);
        word.replaceWith(mark);
        mark.append(word);
        marks.push(mark);
      }
    }
  }
  return marks;
}

// A match that the row does not show gets a line of its own.
function showMatches(tr, row) {
  const marks = highlight(tr.querySelectorAll(`th > a, ${DATA}`));
  for (const { term, place, text } of hits.get(row) ?? []) {
    if (!text || marks.some((mark) => term.pattern.test(mark.textContent))) continue;
    const line = Object.assign(document.createElement("p"), { className: "found", textContent: place && `${place}: ` });
    line.append(Object.assign(document.createElement("bdi"), { textContent: text }));
    highlight(line.children);
    tr.firstElementChild.append(line);
  }
}

// Drawing

async function drawTable(myTurn) {
  const filters = JSON.stringify([...FILTERS, "deep", "sort"].map((key) => state[key]));
  if (filters !== chosenBy) {
    [matching, chosenBy, drawnPage, terms] = [[], null, null, termsOf(state.q ?? "")];
    let chosen = [...rows];
    for (const [key, named] of sets) {
      const members = new Set(named.get(state[key]));
      if (state[key]) chosen = chosen.filter((row) => members.has(row.n));
    }
    const found = terms.length ? await search(chosen, myTurn) : new Map();
    if (myTurn !== turn) return;
    if (terms.length) chosen = [...found.keys()];
    [matching, hits, chosenBy] = [orders.has(state.sort) ? chosen.sort(orders.get(state.sort)) : chosen, found, filters];
  }
  if (drawnPage !== currentPage()) drawRows();
}

function drawRows() {
  drawnPage = currentPage();
  const start = (drawnPage - 1) * pageSize;
  const shown = matching.slice(start, start + pageSize);
  const [from, to, all] = [start + 1, start + shown.length, matching.length].map((n) => n.toLocaleString("en"));
  $("rows").innerHTML = shown.map((row) => row.html).join("");
  shown.forEach((row, n) => showMatches($("rows").children[n], row));
  const hint = terms.length && !readsTranscripts() ? ". Only the rows were searched: tick “in transcripts too” for the rest." : "";
  $("status").textContent = shown.length ? `Cases ${from} to ${to} of ${all}${hint}` : `No case matches${hint || "."}`;
  $("earlier").disabled = start === 0;
  $("later").disabled = start + pageSize >= matching.length;
  $("earlier").hidden = $("later").hidden = matching.length <= pageSize;
}

const currentPage = () => Math.max(1, Math.min(parseInt(state.page) || 1, Math.ceil(matching.length / pageSize)));

function drawControls() {
  const isFiltered = FILTERS.some((key) => state[key]);
  for (const button of document.querySelectorAll("[data-show]")) {
    button.setAttribute("aria-pressed", button.dataset.show ? button.dataset.show === state.show : !isFiltered);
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
  $("previous-case").disabled = at <= 0;
  $("next-case").disabled = at + 1 >= matching.length;
  $("copy").textContent = "Copy link";
  $("view").textContent = row ? "Loading…" : `There is no case "${state.case}" here.`;
  const isNew = !$("viewer").open;
  if (isNew) $("viewer").showModal();
  if (isNew || !document.activeElement.matches("#viewer button:enabled")) $("close").focus(); // so that keys still work
  if (!row) return;
  const views = await viewsOf(row.chunk);
  if (myTurn !== turn) return;
  $("view").innerHTML = views.cases.find(([id]) => id === row.id)[1];
  for (const box of $("view").querySelectorAll("[data-shared]")) box.textContent = views.shared[box.dataset.shared];
  $("viewer").scrollTop = 0;
  const searched = terms.length ? ownPrompts(views) : [];
  const marks = highlight([...$("view").querySelectorAll(DATA)].filter((box) => searched[box.dataset.shared] !== ""));
  const trial = [...$("view").querySelectorAll(".trial")].find((each) => addressOf(each) === state.trial);
  if (trial) showTrial(trial);
  else if (marks.length) showMatch(marks);
}

const addressOf = (trial) => parse(`#${trial.id}`).trial;

function showTrial(trial) {
  for (const repeat of trial.parentElement.querySelectorAll(".trial")) repeat.open = repeat === trial;
  if (trial.getBoundingClientRect().top > innerHeight * 0.6) trial.scrollIntoView();
  trial.firstElementChild.focus({ preventScroll: true });
}

function showMatch(marks) {
  const mark = marks.find((each) => !each.closest("details:not([open])")) ?? marks[0];
  for (let fold; (fold = mark.closest("details:not([open])")); ) fold.open = true;
  if (mark.getBoundingClientRect().bottom > innerHeight) mark.scrollIntoView({ block: "center" });
}

async function draw() {
  const myTurn = ++turn;
  drawControls();
  try {
    await drawTable(myTurn);
    if (myTurn === turn) await drawCase(myTurn);
  } catch (error) {
    [chosenBy, loaded] = [null, {}];
    $($("viewer").open ? "view" : "status").textContent = error.message;
  }
}

// The address

const parse = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

function record(changes, method) {
  state = Object.fromEntries(Object.entries({ ...state, ...changes }).filter(([, value]) => value));
  try {
    history[method](null, "", `#${new URLSearchParams(state).toString() || "cases"}`);
  } catch {
    // A sandboxed viewer may refuse to change the address. The page works without.
  }
}

function go(changes, method = "pushState") {
  record(changes, method);
  return draw();
}

async function follow() {
  const isView = location.hash.includes("="); // or else it names a section
  state = isView ? parse(location.hash) : {};
  await draw();
  if (isView && !state.case) $("cases").scrollIntoView();
}

const filter = (changes, method) => go({ ...changes, page: "" }, method);

const positionOfCase = () => matching.findIndex((row) => row.id === state.case);
const pageOf = (position) => (position < pageSize ? "" : Math.floor(position / pageSize) + 1);

function step(by) {
  const at = state.case ? positionOfCase() + by : (currentPage() - 1) * pageSize;
  if (matching[at]) go({ case: matching[at].id, trial: "", page: pageOf(at) }, state.case ? "replaceState" : "pushState");
}

// The reader comes back to the row of the case that they read last.
async function leaveCase() {
  const at = positionOfCase();
  await go({ case: "", trial: "", page: at < 0 ? state.page : pageOf(at) });
  if (document.activeElement === $("q")) return; // they have begun a search meanwhile
  $("rows").children[at % pageSize]?.querySelector("a").focus();
}

// Called before the click opens or closes the trial.
function noteTrial(trial) {
  const read = trial.open ? [...trial.parentElement.querySelectorAll(".trial[open]")].find((each) => each !== trial) : trial;
  record({ trial: read && addressOf(read) }, "replaceState");
  $("copy").textContent = "Copy link";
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

// Not onclick: a handler there that happens to return false cancels the click, and with it every fold and link.
const on = (id, type, listener) => $(id).addEventListener(type, listener);
const noFilters = Object.fromEntries(FILTERS.map((key) => [key, ""]));

for (const button of document.querySelectorAll("[data-show]")) {
  const { show } = button.dataset;
  button.addEventListener("click", () => filter(show ? { show } : noFilters));
}
on("group", "click", () => filter({ group: "" }));
on("q", "input", () => filter({ q: $("q").value }, "replaceState"));
on("deep", "change", () => filter({ deep: $("deep").checked && "1" }));
on("tag", "change", () => filter({ tag: $("tag").value }));
on("sort", "change", () => filter({ sort: $("sort").value }));
on("earlier", "click", () => turnPage(-1));
on("later", "click", () => turnPage(1));
on("previous-case", "click", () => step(-1));
on("next-case", "click", () => step(1));
on("copy", "click", async () => {
  $("copy").textContent = await navigator.clipboard.writeText(location.href).then(() => "Copied", () => "Copy the address bar");
});
on("close", "click", leaveCase);
// By Esc. "close" comes late, so a key typed before it would open the case again. The browser may skip "cancel".
on("viewer", "cancel", leaveCase);
on("viewer", "close", () => state.case && !$("viewer").open && leaveCase());
on("viewer", "click", (event) => {
  if (event.target === $("viewer") && event.offsetX < 0) leaveCase();
  const trial = event.target.closest(".trial > summary")?.parentElement;
  if (trial) noteTrial(trial);
});

document.addEventListener("click", (event) => {
  const hash = event.target.closest("a")?.getAttribute("href") ?? "";
  if (event.ctrlKey || event.metaKey || event.shiftKey || !hash.startsWith("#")) return;
  const isView = hash.includes("=");
  if (!isView && !Object.keys(state).length) return;
  event.preventDefault();
  if (!isView) return $(hash.slice(1))?.scrollIntoView(); // the address keeps the filters
  if (hash.startsWith("#case=")) return go({ trial: "", ...parse(hash) }); // and so does a case
  state = {};
  go(parse(hash)).then(() => $("cases").scrollIntoView());
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("#q, select")) return;
  if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  if (event.key === "/" && !$("viewer").open) {
    event.preventDefault();
    $("q").focus();
  }
});

addEventListener("hashchange", follow);
follow();
