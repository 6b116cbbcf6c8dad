// What both review pages do: move between items, keep the work in the browser, undo it and export it.
"use strict";

const byId = (id) => document.getElementById(id);
const byKey = (key) => document.querySelector(`[data-key=${key}]`);
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const data = JSON.parse(byId("data").textContent);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// JSON in the browser's storage, or in memory where it keeps nothing. Chromium gives all files on disk one storage,
// so each key starts with the scope of its eval or run.
function openStore(area, onFailure = () => {}) {
  const prefix = `evalrunner/${data.scope}/`;
  const unsaved = new Map();
  const orElse = (attempt, fallback) => {
    try {
      return attempt();
    } catch {
      return fallback();
    }
  };
  const nameOf = (key) => (key?.startsWith(prefix) ? key.slice(prefix.length) : null);
  return {
    nameOf,
    names: () => orElse(() => Object.keys(window[area]).map(nameOf).filter(Boolean), () => []),
    get: (name) => unsaved.get(name) ?? orElse(() => JSON.parse(window[area].getItem(prefix + name)), () => null) ?? {},
    set(name, value) {
      unsaved.delete(name);
      orElse(() => window[area].setItem(prefix + name, JSON.stringify(value)), () => onFailure(unsaved.set(name, value)));
    },
  };
}

// If a file on disk uses storage before its first frame, Chromium sometimes gives it an empty one, which keeps nothing.
// So the page starts after that frame. Until then an unfinished iframe keeps it loading, as it cannot be used yet.
function whenStorageIsReady(start) {
  if (!navigator.userAgent.includes("Chrome")) return start();
  const unfinished = document.body.appendChild(make("iframe", { hidden: true }));
  unfinished.contentDocument.open();
  new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve));
    setTimeout(resolve, 2000); // a tab in the background draws no frames
  }).then(() => {
    start();
    unfinished.contentDocument.close();
    unfinished.remove();
  });
}

// A record for each item, so that two tabs never overwrite each other's work.
const records = openStore("localStorage", () => (byId("unsaved").hidden = false));

// Undo and Redo belong to one tab, and last through a reload. A step is {name, before, after}.
const steps = {
  store: openStore("sessionStorage"),
  read: () => ({ undo: [], redo: [], ...steps.store.get("history") }),
  write: (lists) => steps.store.set("history", lists),
};

// `page` has:
//   nameOf(item)            of its record
//   decisionOf(item)        what Undo takes back, as plain data
//   save(item, decision)    writes the record
//   isOpen(item), line(item), paint(article, item), tally(), onSelect(), onExport(item), and actions by key
function startReview(page) {
  const { items } = data;
  const articles = [...byId("items").children];
  const indexOf = new Map(items.map((item, n) => [page.nameOf(item), n]));
  const panel = byId("panel");
  const open = new Set();
  const exportable = new Set();

  const review = {
    index: 0,
    get item() { return items[this.index]; },
    get article() { return articles[this.index]; },

    decide(decision) {
      const step = { name: page.nameOf(this.item), before: page.decisionOf(this.item), after: decision };
      if (same(step.before, step.after)) return;
      steps.write({ undo: [...steps.read().undo, step], redo: [] });
      page.save(this.item, decision);
      this.changed();
    },

    changed(index = this.index) {
      byId("exported").hidden = true;
      nameExport();
      paint(index);
      count();
    },

    select(index, scroll = true) {
      this.article.classList.remove("current");
      this.index = Math.max(0, Math.min(index, items.length - 1));
      this.article.classList.add("current", "visited");
      this.article.append(panel);
      page.onSelect();
      this.article.focus({ preventScroll: true });
      if (scroll) reveal();
    },

    reveal,

    advance() {
      this.select(nextOpen(this.index) ?? this.index + 1);
    },

    // A key must never decide on an item that is out of sight. It shows the item instead.
    isInSight() {
      const { top, bottom } = this.article.getBoundingClientRect();
      const seen = Math.min(bottom - panel.offsetHeight, innerHeight) - Math.max(top, byId("toolbar").offsetHeight);
      if (seen < 40) reveal();
      return seen >= 40;
    },

    start(first) {
      items.forEach((item, n) => paint(n));
      nameExport();
      panel.hidden = false;
      history.scrollRestoration = "manual"; // or a reload would scroll away from the selected item
      count();
      const index = first ?? nextOpen(-1) ?? 0;
      this.select(index, index > 0);
    },
  };

  // From the top again if need be.
  function nextOpen(after) {
    const all = [...open].sort((a, b) => a - b);
    return all.find((n) => n > after) ?? all[0];
  }

  function reveal() {
    const { article } = review;
    article.style.scrollMarginTop = `${byId("toolbar").offsetHeight + 12}px`;
    article.scrollIntoView({ block: article.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
  }

  function paint(index) {
    const item = items[index];
    page.paint(articles[index], item);
    open[page.isOpen(item) ? "add" : "delete"](index);
    exportable[page.line(item) ? "add" : "delete"](index);
  }

  function count() {
    const done = items.length - open.size;
    Object.assign(byId("progress"), { max: items.length, value: done });
    byId("tally").textContent = [`${done} of ${items.length} done`, ...page.tally()].filter(Boolean).join(" · ");
    byId("export").disabled = !exportable.size;
    byId("finished").hidden = !byId("exported").hidden;
    byId("next").hidden = byId("exported").hidden && (open.size > 0 || !exportable.size);
    byKey("u").disabled = lastStep("undo", "after") < 0;
    byKey("y").disabled = lastStep("redo", "before") < 0;
  }

  // A step is passed over once another tab or an import has changed its item.
  function lastStep(list, side) {
    const holds = (step) => indexOf.has(step.name) && same(page.decisionOf(items[indexOf.get(step.name)]), step[side]);
    return steps.read()[list].findLastIndex(holds);
  }

  function travel(from, to, leaving, reaching) {
    const lists = steps.read();
    const at = lastStep(from, leaving);
    if (at < 0) return;
    const [step] = lists[from].splice(at);
    lists[to].push(step);
    steps.write(lists);
    const index = indexOf.get(step.name);
    page.save(items[index], step[reaching]);
    review.changed(index);
    review.select(index);
  }

  // New work gets a new name. Otherwise the browser would number the file, and the command would name an older one.
  function nameExport() {
    const time = new Date().toISOString().replace(/[-:Z]/g, "").replace(/[T.]/g, "-");
    byId("file").textContent = `${data.name}-${time}.jsonl`;
  }

  function download() {
    const lines = items.map(page.line).filter(Boolean);
    if (!lines.length) return;
    const blob = new Blob(lines.map((line) => `${JSON.stringify(line)}\n`), { type: "application/x-ndjson" });
    make("a", { href: URL.createObjectURL(blob), download: byId("file").textContent }).click();
    exportable.forEach((n) => page.onExport?.(items[n]));
    byId("exported").hidden = false;
    count();
  }

  const actions = {
    j: () => review.select(review.index + 1),
    k: () => review.select(review.index - 1),
    n: () => review.advance(),
    u: () => travel("undo", "redo", "after", "before"),
    y: () => travel("redo", "undo", "before", "after"),
    x: download,
    ...page.actions,
  };

  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input, textarea, select");
    if (typing || panel.hidden || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    // A key that is held down may move, but never decides.
    if (event.repeat && !"jk".includes(event.key)) return;
    if (!Object.hasOwn(page.actions, event.key) || review.isInSight()) actions[event.key]();
  });

  // The second half of a double click lands on whatever the first has moved under the pointer.
  const isSecondClick = (event) => event.detail > 1 && !event.target.closest(".actions :not(#export), label");
  document.addEventListener("click", (event) => isSecondClick(event) && event.stopPropagation(), true);

  document.addEventListener("click", (event) => {
    const key = event.target.closest("[data-key]")?.dataset.key;
    const index = articles.indexOf(event.target.closest("article"));
    if (panel.hidden) return; // it has not started
    if (key) actions[key]();
    else if (index >= 0 && index !== review.index && !panel.contains(event.target)) review.select(index, false);
  });

  addEventListener("storage", (event) => {
    const index = indexOf.get(records.nameOf(event.key));
    if (index !== undefined) review.changed(index);
  });

  addEventListener("beforeunload", (event) => {
    if (!byId("unsaved").hidden && byId("exported").hidden) event.preventDefault();
  });

  return review;
}

function showState(article, tone, ...words) {
  const state = article.querySelector(".state");
  state.className = `badge state ${tone}`;
  state.replaceChildren(...words.filter(Boolean));
}
