// What both review pages do: move between items, keep each decision in the browser, and export them all.
"use strict";

const byId = (id) => document.getElementById(id);

// `page` has: actions (by key), isOpen(item, decision), paint(article, item, decision), onSelect(), tally() and line().
function startReview(page) {
  const { name, items } = JSON.parse(byId("data").textContent);
  const articles = [...byId("items").children];
  const panel = byId("panel");
  const unsaved = new Map(); // for a browser that keeps nothing

  // A key for each item, so that two tabs never overwrite each other's work.
  const keyOf = (item) => `evalrunner/${name}/${item.stamp}`;

  function load(item) {
    if (unsaved.has(item)) return unsaved.get(item);
    try {
      return JSON.parse(localStorage.getItem(keyOf(item))) ?? {};
    } catch {
      return {};
    }
  }

  function store(item, decision) {
    try {
      localStorage.setItem(keyOf(item), JSON.stringify(decision));
    } catch {
      unsaved.set(item, decision);
      byId("unsaved").hidden = false;
    }
  }

  const review = {
    items,
    decisions: items.map(load),
    index: 0,
    latest: null, // the index of the last decision
    get item() { return items[this.index]; },
    get decision() { return this.decisions[this.index]; },
    get article() { return articles[this.index]; },

    decide(decision) {
      this.decisions[this.index] = decision;
      this.latest = this.index;
      store(this.item, decision);
      page.paint(this.article, this.item, decision);
      count();
    },

    select(index, scroll = true) {
      this.article.classList.remove("current");
      this.index = Math.max(0, Math.min(index, items.length - 1));
      this.article.classList.add("current");
      this.article.append(panel);
      page.onSelect();
      this.article.focus({ preventScroll: true });
      if (scroll) this.article.scrollIntoView({ block: this.article.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
    },

    // The next item that still needs a decision, from the top again if need be; -1 if there is none.
    nextOpen(after = this.index) {
      const open = (item, n) => page.isOpen(item, this.decisions[n]);
      const later = items.findIndex((item, n) => n > after && open(item, n));
      return later >= 0 ? later : items.findIndex(open);
    },

    advance() {
      const next = this.nextOpen();
      this.select(next >= 0 ? next : this.index + 1);
    },

    // A decision moves on to an open item, so from there Undo means the decision just made.
    backToLatest() {
      if (this.latest !== null && page.isOpen(this.item, this.decision)) this.select(this.latest);
    },

    start() {
      articles.forEach((article, n) => page.paint(article, items[n], this.decisions[n]));
      panel.hidden = false;
      const first = Math.max(this.nextOpen(-1), 0);
      this.select(first, first > 0);
      count();
    },
  };

  function lines() {
    return items.map((item, n) => page.line(item, review.decisions[n])).filter(Boolean);
  }

  function count() {
    const done = items.filter((item, n) => !page.isOpen(item, review.decisions[n])).length;
    Object.assign(byId("progress"), { max: items.length, value: done });
    byId("tally").textContent = [`${done} of ${items.length} done`, page.tally()].filter(Boolean).join(" · ");
    byId("export").disabled = !lines().length;
  }

  function download() {
    if (byId("export").disabled) return;
    const href = URL.createObjectURL(new Blob([lines().join("\n") + "\n"], { type: "application/x-ndjson" }));
    Object.assign(document.createElement("a"), { href, download: `${name}.jsonl` }).click();
  }

  const actions = {
    j: () => review.select(review.index + 1),
    k: () => review.select(review.index - 1),
    n: () => review.advance(),
    x: download,
    ...page.actions,
  };

  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input, textarea");
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    // A key that is held down may move, but never decides.
    if (!event.repeat || "jk".includes(event.key)) actions[event.key]();
  });

  document.addEventListener("click", (event) => {
    const key = event.target.closest("[data-key]")?.dataset.key;
    const index = articles.indexOf(event.target.closest("article"));
    if (key) actions[key]();
    else if (index >= 0 && index !== review.index && !panel.contains(event.target)) review.select(index, false);
  });

  addEventListener("storage", (event) => {
    const index = items.findIndex((item) => keyOf(item) === event.key);
    if (index < 0) return;
    review.decisions[index] = load(items[index]);
    page.paint(articles[index], items[index], review.decisions[index]);
    count();
  });

  return review;
}

function showState(article, text, tone) {
  Object.assign(article.querySelector(".state"), { textContent: text, className: `badge state ${tone}` });
}
