// Approving, rejecting, retagging and correcting cases. A decision is {decision, reason, tags, input, expected}.
"use strict";

const QUESTIONS = {
  reason: "Why does it not belong? It is retired, not deleted.",
  tags: "Tags, with commas between them. Saving approves the case.",
  expected: "The right answer. Saving approves the case.",
  input: "The input. Saving approves the case. Shift+Enter starts a new line.",
};
const CORRECTABLE = ["input", "expected"];
const originals = new Map(); // what a corrected box showed before
let editing = null; // {field, box}

const review = startReview({
  actions: {
    a() {
      const { reason, ...kept } = review.decision;
      review.decide({ ...kept, decision: "approve" });
      review.advance();
    },
    r: () => edit("reason"),
    t: () => edit("tags"),
    e: () => edit("expected"),
    i: () => edit("input"),
    u() {
      review.backToLatest();
      review.decide({});
    },
  },
  isOpen: (item, decision) => !decision.decision && !item.settled,
  onSelect: closeEditor,
  tally() {
    const rejected = review.decisions.filter(({ decision }) => decision === "reject").length;
    return rejected ? `${rejected} rejected` : "";
  },
  paint,
  line,
});

function paint(article, item, decision) {
  const changed = ["tags", ...CORRECTABLE].some((field) => field in decision);
  if (decision.decision === "reject") showState(article, `✗ Rejected${decision.reason && `: ${decision.reason}`}`, "bad");
  else if (decision.decision) showState(article, changed ? "✓ Corrected" : "✓ Approved", "good");
  else showState(article, item.settled ? "✓ Approved earlier" : "", "good");
  article.querySelector("[data-shows=tags]").textContent = (decision.tags ?? item.tags).join(", ");
  article.querySelector(".expected").hidden = (decision.expected ?? item.texts.expected) === null;
  for (const field of CORRECTABLE) {
    const box = article.querySelector(`[data-shows=${field}]`);
    if (field in decision) {
      if (!originals.has(box)) originals.set(box, [...box.childNodes]);
      const shown = Object.assign(document.createElement("div"), { className: "text corrected" });
      shown.textContent = decision[field];
      box.replaceChildren(shown);
    } else if (originals.has(box)) {
      box.replaceChildren(...originals.get(box));
    }
  }
}

// Corrected JSON goes out as it was typed: parsing it here would round long numbers.
function line(item, decision) {
  if (!decision.decision) return null;
  const fields = Object.entries({ ...item.row, ...decision, reviewed_by: "person" }).map(([name, value]) => {
    const json = item.structured.includes(name) ? value.replace(/\s*[\r\n]\s*/g, " ") : JSON.stringify(value);
    return `"${name}": ${json}`;
  });
  return `{${fields.join(", ")}}`;
}

function original(field) {
  return field === "tags" ? review.item.tags.join(", ") : (review.item.texts[field] ?? "");
}

function edit(field) {
  const decided = review.decision[field];
  const text = field === "tags" ? (decided?.join(", ") ?? original(field)) : (decided ?? original(field));
  const isLong = field === "input" || text.includes("\n");
  editing = { field, box: byId(isLong ? "lines" : "line") };
  byId("line").hidden = isLong;
  byId("lines").hidden = !isLong;
  byId("line").setAttribute("list", field === "expected" ? "labels" : "");
  byId("question").textContent = QUESTIONS[field];
  byId("invalid").hidden = true;
  byId("editor").hidden = false;
  editing.box.value = text;
  editing.box.focus();
  if (!isLong) editing.box.select();
}

function closeEditor() {
  editing = null;
  byId("editor").hidden = true;
}

function problemWith(field, text) {
  if (!review.item.structured.includes(field)) {
    return CORRECTABLE.includes(field) && !text.trim() && text !== original(field) ? "It cannot be empty." : "";
  }
  try {
    const value = JSON.parse(text);
    return value && typeof value === "object" ? "" : "This must be a JSON list or object.";
  } catch (error) {
    return `This must be JSON: ${error.message}`;
  }
}

function save() {
  const { field, box: { value } } = editing;
  const problem = problemWith(field, value);
  Object.assign(byId("invalid"), { textContent: problem, hidden: !problem });
  if (problem) return;
  if (field === "reason") {
    review.decide({ decision: "reject", reason: value.trim() });
    return review.advance();
  }
  const { reason, [field]: earlier, ...kept } = review.decision;
  const tags = [...new Set(value.split(",").map((tag) => tag.trim()).filter(Boolean))];
  const change = value === original(field) ? {} : { [field]: field === "tags" ? tags : value };
  review.decide({ ...kept, ...change, decision: "approve" });
  review.select(review.index);
}

byId("save").addEventListener("click", save);
byId("cancel").addEventListener("click", () => review.select(review.index));
byId("editor").addEventListener("keydown", (event) => {
  if (event.isComposing || event.target.matches("button")) return;
  if (event.key === "Escape") review.select(review.index);
  if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    save();
  }
});
review.start();
