// Labelling answers. A record is {label, first, note, at}. `first` is the label that was given before the grader's
// verdict showed. It is the one that counts, and not even Undo changes it.
"use strict";

const nameOf = ({ row }) => JSON.stringify([row.variant, row.case_id, row.repeat, row.answer_hash]);

// The browser's record or the imported label, whichever is newer.
function recordOf(item) {
  const own = records.get(nameOf(item));
  const { given } = item;
  if (!given) return own;
  return { ...(own.at > given.at ? own : { ...given, note: given.note || own.note }), first: given.first };
}

function update(item, change) {
  const record = recordOf(item);
  const at = new Date(Math.max(Date.now(), (Date.parse(record.at) || 0) + 1)).toISOString();
  records.set(nameOf(item), { ...record, ...change, first: record.first || change.label, at });
}

const review = startReview({
  nameOf,
  actions: { p: () => label("pass"), f: () => label("fail"), c: () => byId("note").focus() },
  decisionOf: (item) => recordOf(item).label ?? "",
  save: (item, label) => update(item, { label }),
  isOpen: (item) => !recordOf(item).label,
  onSelect: showControls,
  paint,
  tally() {
    const labelled = data.items.map((item) => ({ ...recordOf(item), verdict: item.verdict })).filter(({ label }) => label);
    const agreed = labelled.filter(({ first, verdict }) => first === verdict).length;
    const revised = labelled.filter(({ first, label }) => first !== label).length;
    return [labelled.length && `the grader agrees on ${agreed}`, revised && `${revised} revised`];
  },
  line(item) {
    const { label, first, note = "", at } = recordOf(item);
    const given = label ? { label, revised: label !== first } : { label: "", undone: first };
    return first && { ...item.row, ...given, note, labelled_by: "person", labelled_at: at, ...data.stamps };
  },
});

// The page stays on the answer, so that the verdict can be read and a comment added. The same key again moves on.
function label(value) {
  if (recordOf(review.item).label === value) return review.advance();
  review.decide(value);
  // Only so far that most of the screen still shows the answer.
  const state = review.article.querySelector(".state");
  const reasons = Math.min(review.article.querySelector(".verdict").offsetHeight, innerHeight / 4);
  state.style.scrollMarginBottom = `${byId("panel").offsetHeight + reasons + 16}px`;
  state.scrollIntoView({ block: "nearest" });
}

function paint(article, item) {
  const { label, first } = recordOf(item);
  const agrees = first === item.verdict;
  const yours = label === first ? `You: ${label}` : `You: ${first}, revised to ${label}`;
  const text = label ? `${yours}. The grader ${agrees ? "agrees" : "disagrees"}` : first && `Undone. You first said ${first}`;
  showState(article, label ? (agrees ? "good" : "warn") : "", text);
  const verdict = article.querySelector(".verdict");
  if (!label) verdict.replaceChildren();
  else if (!verdict.hasChildNodes()) verdict.append(article.querySelector("template").content.cloneNode(true));
  if (article.classList.contains("current")) showControls();
}

function showControls() {
  const { label, note = "" } = recordOf(review.item);
  if (byId("note").value !== note) byId("note").value = note;
  byKey("p").setAttribute("aria-pressed", label === "pass");
  byKey("f").setAttribute("aria-pressed", label === "fail");
  byId("onward").classList.toggle("primary", Boolean(label));
}

byId("note").addEventListener("input", (event) => {
  update(review.item, { note: event.target.value });
  review.changed();
});
byId("note").addEventListener("keydown", (event) => {
  if (!event.isComposing && ["Enter", "Escape"].includes(event.key)) review.article.focus({ preventScroll: true });
});
whenStorageIsReady(() => review.start());
