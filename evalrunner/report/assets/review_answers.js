// Labelling answers. A decision is {label, note, first}: `first` is the label that was given before the verdict showed.
"use strict";

const review = startReview({
  actions: {
    p: () => label("pass"),
    f: () => label("fail"),
    c: () => byId("note").focus(),
    u() {
      review.backToLatest();
      const { label, ...kept } = review.decision;
      review.decide(kept);
      showVerdict();
    },
  },
  isOpen: (item, decision) => !decision.label,
  onSelect() {
    byId("note").value = review.decision.note ?? "";
    showVerdict();
  },
  tally() {
    const labelled = review.decisions.filter(({ label }) => label).length;
    const agreed = review.items.filter((item, n) => agrees(item, review.decisions[n])).length;
    return labelled ? `the grader agrees on ${agreed}` : "";
  },
  paint(article, item, decision) {
    const same = agrees(item, decision);
    const text = `You: ${decision.label}. The grader ${same ? "agrees" : "disagrees"}`;
    showState(article, decision.label ? text : "", same ? "good" : "warn");
  },
  line(item, { label, note = "", first }) {
    return label && JSON.stringify({ ...item.row, label, note, labelled_by: "person", revised: label !== first });
  },
});

function agrees(item, decision) {
  return decision.label === (item.passed ? "pass" : "fail");
}

// Agreement moves on at once. A disagreement stays, to be read; the same key again moves on.
function label(value) {
  const confirmed = review.decision.label === value;
  review.decide({ first: value, ...review.decision, label: value });
  if (confirmed || agrees(review.item, review.decision)) review.advance();
  else showVerdict();
}

function showVerdict() {
  const { label } = review.decision;
  byId("verdict").replaceChildren(label ? review.article.querySelector("template").content.cloneNode(true) : "");
  document.querySelector("[data-key=p]").ariaPressed = label === "pass";
  document.querySelector("[data-key=f]").ariaPressed = label === "fail";
}

byId("note").addEventListener("input", (event) => review.decide({ ...review.decision, note: event.target.value }));
byId("note").addEventListener("keydown", (event) => {
  if (!event.isComposing && ["Enter", "Escape"].includes(event.key)) review.article.focus({ preventScroll: true });
});
review.start();
