// Approving, rejecting, retagging and correcting cases.
//
// A decision is {verdict, reason, tags, tagsBefore, newLabel, values}, with each corrected field's value in `values`.
// A record is {decision, id, replaces, exported, drafts}, for one version of one case. Every change gets a new id, and
// the eval keeps the ids that it has imported, so no decision comes back. `drafts` holds text that is not saved yet.
// `exported` is the decision's line once it is exported, and `replaces` has the lines of earlier ones. An open page
// cannot know whether those were imported, so it exports them too, and the import goes on from the last that was.
"use strict";

const QUESTIONS = {
  reason: "Why does it not belong? It is retired, not deleted.",
  tags: "Tags, with commas between them. Saving approves the case.",
  expected: "The right answer. Saving approves the case.",
};
const imported = new Set(data.imported);
const isTouch = matchMedia("(pointer: coarse)").matches; // its keyboard has no Shift+Enter
const rejected = new Set();
const drafted = new Set();
const recordNames = new Map(); // by case id, for every version that had a record when the page was opened
let editing = null; // {name, field, value}

const nameOf = (item) => JSON.stringify([item.id, item.hash]);
const recordOf = (item) => records.get(nameOf(item));
const update = (item, change) => records.set(nameOf(item), { ...recordOf(item), ...change });
const titleOf = (name) => (name.startsWith("vars.") ? name.slice(5) : capital(name));
const pendingIn = (record) => (imported.has(record.id) ? {} : (record.decision ?? {}));

// A case's hash leaves out some columns, so each value also says what it was typed over.
const isCurrent = (item, [name, value]) => value.was === item.fields[name]?.was;

function decisionOf(item) {
  const decision = pendingIn(recordOf(item));
  return Object.entries(decision.values ?? {}).every((entry) => isCurrent(item, entry)) ? decision : {};
}

function draftsOf(item) {
  return Object.fromEntries(Object.entries(recordOf(item).drafts ?? {}).filter((entry) => isCurrent(item, entry)));
}

// With the changes that were made to the file since the reviewer's.
function tagsOf(item, { tags, tagsBefore } = decisionOf(item)) {
  if (!tags) return item.tags;
  const chosen = tags.filter((tag) => item.tags.includes(tag) || !tagsBefore.includes(tag));
  return [...new Set([...chosen, ...item.tags.filter((tag) => !tagsBefore.includes(tag))])];
}

const review = startReview({
  nameOf,
  decisionOf,
  actions: {
    a: unlessEditing(() => {
      review.decide({ ...decisionOf(review.item), verdict: "approve" });
      review.advance();
    }),
    d: unlessEditing(() => review.decide({})),
    r: () => edit("reason"),
    t: () => edit("tags"),
    e: () => edit("expected"),
    i: () => edit("input"),
  },
  save(item, decision) {
    const { exported, replaces = [] } = recordOf(item);
    const random = [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0"));
    const earlier = [...replaces, exported].filter((old) => old && !imported.has(old.decision_id));
    update(item, { decision, id: random.join(""), exported: undefined, replaces: earlier });
  },
  onExport: (item) => update(item, { exported: ownLine(item) }),
  isOpen: (item) => !decisionOf(item).verdict && (item.status !== "approved" || isTakenBack(item)),
  tally: () => [rejected.size && `${rejected.size} rejected`, drafted.size && `${drafted.size} with unsaved text`],
  onSelect,
  paint,
  line(item) {
    const isDue = decisionOf(item).verdict || isTakenBack(item);
    return isDue && { ...ownLine(item), reviewed_by: "person", ...data.eval, replaces: recordOf(item).replaces };
  },
});

function isTakenBack(item) {
  const { id, decision, replaces } = recordOf(item);
  return replaces?.length > 0 && !decision.verdict && !imported.has(id);
}

function ownLine(item) {
  const { verdict = "clear", reason, tags, tagsBefore, newLabel, values = {} } = decisionOf(item);
  const { id, replaces } = recordOf(item);
  const what = verdict === "reject" ? { reason } : { tags, tags_before: tagsBefore, new_label: newLabel };
  for (const [name, field] of verdict === "reject" ? [] : Object.entries(item.fields)) {
    // A field that an earlier export corrected is given in full, even if it is back at its first value.
    const wasCorrected = replaces.some((old) => name in old || old.corrections?.[name]);
    if (!values[name] && !wasCorrected) continue;
    const value = values[name] ?? originalValue(field);
    if (field.kind === "text" && ["input", "expected"].includes(name)) what[name] = value.text;
    else what.corrections = { ...what.corrections, [name]: wasCorrected ? { ...value, was: field.was } : exportedValue(field, value) };
  }
  return { case_id: item.id, hash: item.hash, decision: verdict, ...what, decision_id: id };
}

// Showing a case

function paint(article, item) {
  if (!recordNames.has(item.id) && item.status !== "approved" && same(recordOf(item), {})) return; // as it was written
  const { verdict, reason, tags, values = {} } = decisionOf(item);
  const drafts = Object.keys(draftsOf(item));
  rejected[verdict === "reject" ? "add" : "delete"](item);
  drafted[drafts.length ? "add" : "delete"](item);
  if (verdict === "reject") showState(article, "bad", "✗ Rejected", reason && ": ", reason && make("bdi", {}, reason));
  else if (verdict) showState(article, "good", tags || Object.keys(values).length ? "✓ Corrected" : "✓ Approved");
  else if (isTakenBack(item)) showState(article, "warn", "Taken back: export again");
  else showState(article, "good", item.status === "approved" && "✓ Approved earlier");
  article.querySelector(".tags").replaceChildren(...tagsOf(item).flatMap((tag, n) => [n ? ", " : "", make("bdi", {}, tag)]));

  article.querySelectorAll(".added").forEach((element) => element.remove());
  article.querySelectorAll(".replaced").forEach((element) => element.classList.remove("replaced"));
  if (drafts.length) article.querySelector(".state").before(make("span", { className: "badge warn added" }, "unsaved text"));
  Object.entries(values).forEach(([name, value]) => showCorrection(article, item, name, value));
  showLapsed(article, item);
  if (article.classList.contains("current")) byId("clear").hidden = !verdict;
}

function showCorrection(article, item, name, value) {
  const title = make("h4", {}, make("bdi", {}, titleOf(name)), ", corrected");
  const corrected = make("div", { className: "added correction" }, title, ...shownValue(item.fields[name], value));
  const part = [...article.querySelectorAll("[data-part]")].find((element) => element.dataset.part === name);
  if (name !== "rubric") part?.classList.add("replaced"); // that part also shows the eval's own claims
  if (part) part.after(corrected);
  else article.querySelector(name === "expected" ? ".expected" : ".shown").append(corrected);
}

// Text that was typed for another version of a case no longer applies. It is shown, so that it can be used again.
function lapsedTexts(item, name) {
  const record = records.get(name);
  if (record.dismissed === item.hash) return [];
  const { verdict, reason, tags, values = {} } = pendingIn(record);
  const isOld = name !== nameOf(item);
  const decided = [...Object.values(values), { text: reason }, { text: tags?.join(", ") }];
  const drafts = Object.entries(record.drafts ?? {}).filter((entry) => isOld || !isCurrent(item, entry));
  const typed = [...(verdict && (isOld || !decisionOf(item).verdict) ? decided : []), ...drafts.map(([, value]) => value)];
  return typed.map((value) => value.text ?? value.items?.flatMap(({ texts }) => texts).join("\n")).filter(Boolean);
}

function showLapsed(article, item) {
  const names = recordNames.get(item.id) ?? [];
  const texts = names.flatMap((name) => lapsedTexts(item, name));
  if (!texts.length) return;
  const dismiss = () => {
    names.forEach((name) => records.set(name, { ...records.get(name), dismissed: item.hash }));
    review.changed(data.items.indexOf(item));
  };
  const words = make("span", { className: "facts" }, "The case has changed since you typed this. It was not imported.");
  const head = make("div", { className: "head" }, words, make("button", { className: "dismiss", onclick: dismiss }, "Hide"));
  const boxes = texts.map((text) => make("div", { className: "text problem" }, text));
  article.querySelector(".sides").after(make("div", { className: "added lapsed" }, head, ...boxes));
}

function onSelect() {
  const { item } = review;
  const others = Object.keys(item.fields).filter((name) => !["input", "expected"].includes(name));
  const button = (name) => make("button", { className: "field", onclick: () => edit(name) }, make("bdi", {}, titleOf(name)));
  byId("other-fields").replaceChildren(...others.map(button));
  byId("clear").hidden = !decisionOf(item).verdict;
  const unsaved = Object.keys(draftsOf(item)).at(-1);
  if (unsaved) edit(unsaved, false);
  else showEditor(null);
}

// Correcting a case

function fieldOf(item, name) {
  const title = titleOf(name);
  if (name === "reason") return { title, isOneLine: true, text: "" };
  if (name === "tags") return { title, isOneLine: true, text: item.tags.join(", ") };
  const labels = name === "expected" && item.fields.expected.kind === "text" ? data.labels[item.labels] : [];
  const mayBeEmpty = ["turns", "rubric"].includes(name);
  return { ...item.fields[name], title, labels, isOneLine: labels.length > 0, isInput: name === "input", mayBeEmpty };
}

function savedValue(item, name, field) {
  const decision = decisionOf(item);
  if (name === "reason") return { text: decision.reason ?? "" };
  if (name === "tags") return { text: tagsOf(item).join(", ") };
  const { was, ...value } = decision.values?.[name] ?? originalValue(field);
  return value;
}

function edit(name, focus = true) {
  const { item } = review;
  const field = fieldOf(item, name);
  const { was, ...value } = structuredClone(draftsOf(item)[name] ?? savedValue(item, name, field));
  showEditor({ name, field, value });
  const hint = field.isOneLine || isTouch ? "" : " Shift+Enter starts a new line.";
  byId("question").replaceChildren(...(QUESTIONS[name] ? [QUESTIONS[name]] : [make("bdi", {}, field.title), ". Saving approves the case."]), hint);
  showBoxes(field, value, () => keepDraft(same(value, savedValue(item, name, field)) ? undefined : value));
  if (!focus) return;
  const box = byId("boxes").querySelector(":is(input, textarea):not([aria-label=System])") ?? byId("add");
  box.focus();
  if (!value.items && name !== "input" && !value.text.includes("\n") && !draftsOf(item)[name]) box.select();
}

function showEditor(what) {
  editing = what;
  byId("editor").hidden = !what;
  byId("decide").hidden = Boolean(what);
  byId("panel").classList.toggle("editing", Boolean(what));
  complain("");
}

function complain(problem, mayBeNewLabel = false) {
  Object.assign(byId("invalid"), { textContent: problem, hidden: !problem });
  byId("new-label").hidden = !mayBeNewLabel;
}

function unlessEditing(action) {
  return () => (editing ? complain("Save, close or discard this text first.") : action());
}

function keepDraft(value) {
  const { [editing.name]: earlier, ...drafts } = recordOf(review.item).drafts ?? {};
  if (value) drafts[editing.name] = { ...value, was: editing.field.was };
  update(review.item, { drafts });
  review.changed();
}

function closeEditor() {
  showEditor(null);
  review.article.focus({ preventScroll: true });
  review.reveal();
}

function save(isNewLabel = false) {
  const { name, field, value } = editing;
  const { item } = review;
  const decision = { ...decisionOf(item), verdict: "approve" };
  const isChanged = !same(value, originalValue(field));
  if (name === "reason") {
    Object.assign(decision, { verdict: "reject", reason: value.text.trim() });
  } else if (name === "tags") {
    const tags = [...new Set(value.text.split(",").map((tag) => tag.trim()).filter(Boolean))];
    const dropped = item.entryTags.find((tag) => !tags.includes(tag));
    if (isChanged && dropped) return complain(`The eval gives "${dropped}" to every case of this file, so it must stay.`);
    Object.assign(decision, isChanged ? { tags, tagsBefore: item.tags } : { tags: undefined, tagsBefore: undefined });
  } else {
    const problem = isChanged && problemWith(field, value);
    if (problem) return complain(problem);
    const isUnknown = isChanged && field.labels.length > 0 && !takeSpelling(value, field.labels);
    if (isUnknown && !isNewLabel) return complain(unknownLabel(field.labels), data.takesNewLabels);
    decision.values = { ...decision.values, [name]: isChanged ? { ...value, was: field.was } : undefined };
    if (name === "expected") decision.newLabel = isUnknown || undefined;
  }
  review.decide(decision);
  keepDraft(undefined);
  closeEditor();
  if (name === "reason") review.advance();
}

// Whether the text is a known label. If it is, it gets that label's own spelling.
function takeSpelling(value, labels) {
  const text = value.text.trim();
  const label = labels.find((known) => known === text) ?? labels.find((known) => known.toLowerCase() === text.toLowerCase());
  value.text = label ?? text;
  return label !== undefined;
}

function unknownLabel(labels) {
  const listed = labels.slice(0, 12).map((label) => `\u2068${label}\u2069`).join(", ") + (labels.length > 12 ? ", ..." : "");
  return `${data.takesNewLabels ? "No case has this label. They use" : "This is not one of the grader's labels"}: ${listed}`;
}

byId("save").addEventListener("click", () => save());
byId("new-label").addEventListener("click", () => save(true));
byId("close").addEventListener("click", closeEditor);
byId("discard").addEventListener("click", () => {
  keepDraft(undefined);
  closeEditor();
});
document.addEventListener("keydown", (event) => {
  if (!editing || event.isComposing) return;
  if (event.key === "Escape") return closeEditor();
  const saves = event.target.matches(isTouch ? "input, article" : "input, textarea, article");
  if (event.key === "Enter" && saves && !event.shiftKey && !event.repeat) {
    event.preventDefault();
    save();
  }
});

whenStorageIsReady(() => {
  for (const name of records.names()) {
    const [id] = JSON.parse(name);
    recordNames.set(id, [...(recordNames.get(id) ?? []), name]);
  }
  const firstDraft = data.items.findIndex((item) => Object.keys(draftsOf(item)).length);
  review.start(firstDraft < 0 ? undefined : firstDraft);
});
